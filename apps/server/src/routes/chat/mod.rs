//! OpenAI's chat completions.

mod request;

use kvern_runtime::Score;
use serde_json::{Value, json};

use super::openai::{Envelope, finish_reason, logprobs, shown_scores};
use crate::Result;
use crate::answer::{Answer, Block, BlockKind, Change, Delta};
use crate::controls::{Controls, top_len};
use crate::fields::Fields;
use crate::models::Lease;
use crate::reply::{Frames, Protocol};
pub use request::conversation;

pub struct Chat {
    envelope: Envelope,
    has_logprobs: bool,
}

impl Protocol for Chat {
    fn read(fields: &mut Fields, service: &Lease) -> Result<(Controls, Self)> {
        let mut controls = Controls::read(fields, service)?;
        controls.read_choices(fields)?;
        let has_logprobs = fields.get_or_default("logprobs")?;
        controls.request.logprobs = match (has_logprobs, top_len(fields.take("top_logprobs"))?.unwrap_or(0)) {
            (true, top_len) => Some(top_len),
            (false, 0) => None,
            (false, _) => return Err(fields.invalid("logprobs", "true, as top_logprobs is given")),
        };
        fields.refuse("modalities", json!(["text"]))?;
        let envelope = Envelope::read(fields, "chatcmpl", ["chat.completion", "chat.completion.chunk"])?;
        Ok((controls.with_input(conversation(fields, service)?), Self { envelope, has_logprobs }))
    }

    fn whole(&mut self, answer: &Answer) -> Value {
        let choices = answer.choices.iter().enumerate().map(|(index, choice)| {
            let calls: Vec<_> = choice.blocks.iter().filter_map(|block| call(block, &block.text)).collect();
            let [text, reasoning] = [BlockKind::Text, BlockKind::Reasoning].map(|kind| choice.joined(&kind));
            let content = Some(text).filter(|text| !text.is_empty() || calls.is_empty());
            let mut message = json!({ "role": "assistant", "content": content });
            if !reasoning.is_empty() {
                message["reasoning_content"] = reasoning.into();
            }
            if !calls.is_empty() {
                message["tool_calls"] = calls.into();
            }
            let (logprobs, reason) = (self.logprobs(answer, &choice.scores), finish_reason(choice));
            json!({ "index": index, "message": message, "logprobs": logprobs, "finish_reason": reason })
        });
        self.envelope.whole(answer, choices.collect())
    }

    fn begin(&mut self, answer: &Answer, out: &mut Frames) {
        for index in 0..answer.choices.len() {
            self.envelope.send(answer, piece(index, json!({ "role": "assistant", "content": "" })), out);
        }
    }

    fn update(&mut self, answer: &Answer, delta: &Delta, out: &mut Frames) {
        let choice = &answer.choices[delta.choice];
        let deltas = delta.changes.iter().filter_map(|(at, change)| fields_of(&choice.blocks[*at], change));
        let mut pieces: Vec<_> = deltas.map(|fields| piece(delta.choice, fields)).collect();
        if let Some(scores) = choice.scores.get(delta.tokens.clone()).filter(|scores| !scores.is_empty()) {
            pieces.resize(pieces.len().max(1), piece(delta.choice, json!({})));
            pieces[0]["logprobs"] = self.logprobs(answer, scores);
        }
        if let Some(reason) = finish_reason(choice) {
            pieces.push(
                json!({ "index": delta.choice, "delta": {}, "logprobs": null, "finish_reason": reason }),
            );
        }
        pieces.into_iter().for_each(|piece| self.envelope.send(answer, piece, out));
    }

    fn keep_alive(&mut self, answer: &Answer, out: &mut Frames) {
        self.envelope.send(answer, piece(answer.first_unfinished(), json!({})), out);
    }

    fn end(&mut self, answer: &Answer, out: &mut Frames) {
        self.envelope.end(answer, out);
    }
}

impl Chat {
    fn logprobs(&self, answer: &Answer, scores: &[Score]) -> Value {
        let tokenizer = answer.service.tokenizer();
        let shown = shown_scores(tokenizer, scores);
        self.has_logprobs.then(|| json!({ "content": logprobs(tokenizer, shown) })).into()
    }
}

fn piece(index: usize, delta: Value) -> Value {
    json!({ "index": index, "delta": delta, "logprobs": null, "finish_reason": null })
}

/// What the protocol calls a delta.
fn fields_of(block: &Block, change: &Change) -> Option<Value> {
    let mut call = match (&block.kind, change) {
        (BlockKind::Text, Change::Grew(text)) => return Some(json!({ "content": text })),
        (BlockKind::Reasoning, Change::Grew(text)) => return Some(json!({ "reasoning_content": text })),
        (_, Change::Grew(text)) => json!({ "function": { "arguments": text } }),
        (_, Change::Opened) => call(block, "")?,
        (_, Change::Closed) => return None,
    };
    call["index"] = block.earlier_calls.into();
    Some(json!({ "tool_calls": [call] }))
}

fn call(block: &Block, arguments: &str) -> Option<Value> {
    let BlockKind::Call { id, name } = &block.kind else { return None };
    Some(json!({ "id": id, "type": "function", "function": { "name": name, "arguments": arguments } }))
}
