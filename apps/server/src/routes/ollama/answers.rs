//! Writes the answers of both routes that generate, whole or as lines of JSON.

use std::marker::PhantomData;

use jiff::Timestamp;
use kvern_runtime::{Input, Score};
use serde_json::{Map, Value, json};

use super::{LINES, nanoseconds, requests};
use crate::answer::{Answer, Block, BlockKind, Change, Delta, Ending};
use crate::controls::Controls;
use crate::error::Dialect;
use crate::fields::Fields;
use crate::http::model_name;
use crate::models::Lease;
use crate::reply::{Frames, Protocol};
use crate::routes::openai::{logprobs, shown_scores};
use crate::{Error, Result};

/// How the two routes differ.
pub trait Route: Send + 'static {
    /// Whether a reply ends with the tokens so far, which the next request may go on from.
    const GIVES_CONTEXT: bool;

    fn read(fields: &mut Fields, service: &Lease) -> Result<Input>;

    /// Adds what the model said to a reply.
    fn write(said: Said, reply: &mut Value);
}

pub struct Chat;
pub struct Generate;

/// An answer, or what is new of one.
#[derive(Default)]
pub struct Said {
    text: String,
    thinking: String,
    calls: Vec<Value>,
}

pub struct Ollama<R> {
    /// As the request spelled it.
    model: String,
    route: PhantomData<R>,
}

impl Route for Chat {
    const GIVES_CONTEXT: bool = false;

    fn read(fields: &mut Fields, service: &Lease) -> Result<Input> {
        requests::chat(fields, service)
    }

    fn write(said: Said, reply: &mut Value) {
        reply["message"] = json!({ "role": "assistant" });
        said.write("content", &mut reply["message"]);
    }
}

impl Route for Generate {
    const GIVES_CONTEXT: bool = true;

    fn read(fields: &mut Fields, service: &Lease) -> Result<Input> {
        requests::generate(fields, service)
    }

    fn write(said: Said, reply: &mut Value) {
        said.write("response", reply);
    }
}

impl Said {
    fn add(&mut self, block: &Block, text: &str) {
        match &block.kind {
            BlockKind::Text => self.text += text,
            BlockKind::Reasoning => self.thinking += text,
            BlockKind::Call { id, name } => match serde_json::from_str::<Map<_, _>>(text) {
                Ok(arguments) => {
                    let function =
                        json!({ "index": block.earlier_calls, "name": name, "arguments": arguments });
                    self.calls.push(json!({ "id": id, "function": function }));
                }
                // The protocol has no form for a call that was cut short, and no client may run one.
                Err(_) => self.text.extend([name, " ", text]),
            },
        }
    }

    fn write(self, text_field: &str, object: &mut Value) {
        object[text_field] = self.text.into();
        if !self.thinking.is_empty() {
            object["thinking"] = self.thinking.into();
        }
        if !self.calls.is_empty() {
            object["tool_calls"] = self.calls.into();
        }
    }
}

impl<R: Route> Protocol for Ollama<R> {
    const STREAM: &str = LINES;

    fn read(fields: &mut Fields, service: &Lease) -> Result<(Controls, Self)> {
        let model = model_name(fields)?.unwrap_or_else(|| service.policy.name.clone());
        let controls = requests::controls(fields, service)?;
        Ok((controls.with_input(R::read(fields, service)?), Self { model, route: PhantomData }))
    }

    fn whole(&mut self, answer: &Answer) -> Value {
        let (choice, mut said) = (&answer.choices[0], Said::default());
        choice.blocks.iter().for_each(|block| said.add(block, &block.text));
        finished::<R>(self.piece(answer, said, &choice.scores), answer)
    }

    fn update(&mut self, answer: &Answer, delta: &Delta, out: &mut Frames) {
        let (choice, mut said) = (&answer.choices[0], Said::default());
        for (index, change) in &delta.changes {
            match (&choice.blocks[*index], change) {
                (block, Change::Grew(text)) if !block.is_call() => said.add(block, text),
                // Clients take a call only whole.
                (block, Change::Closed) if block.is_call() => said.add(block, &block.text),
                _ => {}
            }
        }
        let scores = choice.scores.get(delta.tokens.clone()).unwrap_or_default();
        let has_scores = !shown_scores(answer.service.tokenizer(), scores).is_empty();
        if has_scores || !(said.text.is_empty() && said.thinking.is_empty() && said.calls.is_empty()) {
            out.line(&self.piece(answer, said, scores));
        }
    }

    fn keep_alive(&mut self, answer: &Answer, out: &mut Frames) {
        out.line(&self.piece(answer, Said::default(), &[]));
    }

    fn end(&mut self, answer: &Answer, out: &mut Frames) {
        out.line(&finished::<R>(self.piece(answer, Said::default(), &[]), answer));
    }

    fn fail(&mut self, error: &Error, out: &mut Frames) {
        out.line(&error.body(Dialect::Ollama));
    }
}

impl<R: Route> Ollama<R> {
    fn piece(&self, answer: &Answer, said: Said, scores: &[Score]) -> Value {
        let (mut piece, tokenizer) = (envelope::<R>(&self.model, said), answer.service.tokenizer());
        let shown = shown_scores(tokenizer, scores);
        if !shown.is_empty() {
            piece["logprobs"] = logprobs(tokenizer, shown);
        }
        piece
    }
}

/// The reply to a request that only loads or unloads its model.
pub fn without_answer<R: Route>(model: &str, reason: &str) -> Value {
    let mut reply = envelope::<R>(model, Said::default());
    (reply["done"], reply["done_reason"]) = (true.into(), reason.into());
    reply
}

fn envelope<R: Route>(model: &str, said: Said) -> Value {
    let mut reply = json!({ "model": model, "created_at": Timestamp::now().to_string(), "done": false });
    R::write(said, &mut reply);
    reply
}

fn finished<R: Route>(mut reply: Value, answer: &Answer) -> Value {
    let (choice, prompt) = (&answer.choices[0], answer.prompt_of(0));
    reply["done"] = true.into();
    reply["done_reason"] = if choice.ending() == Some(Ending::Length) { "length" } else { "stop" }.into();
    reply["total_duration"] = nanoseconds(answer.service.asked.elapsed());
    reply["load_duration"] = nanoseconds(answer.service.waited);
    reply["prompt_eval_count"] = prompt.len().into();
    reply["prompt_eval_duration"] = nanoseconds(choice.stats.prompt.time);
    reply["eval_count"] = choice.tokens.len().into();
    // Clients divide the count by this, and the first token came with the prompt.
    let decoding = choice.stats.decoding;
    let per_token = decoding.time.checked_div(decoding.tokens as u32).unwrap_or(choice.stats.prompt.time);
    reply["eval_duration"] = nanoseconds(decoding.time + per_token);
    if R::GIVES_CONTEXT {
        reply["context"] = [prompt, &choice.tokens].concat().into();
    }
    reply
}
