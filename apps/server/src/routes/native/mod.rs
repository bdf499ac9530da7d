//! llama.cpp's own completions.

mod infill;

use std::marker::PhantomData;
use std::ops::Range;

use kvern_engine::Finish;
use serde_json::{Value, json};

use super::info::params;
use super::openai::{logprobs, timings};
use crate::Result;
use crate::answer::{Answer, BlockKind, Ending, Update};
use crate::controls::{Controls, top_len};
use crate::fields::Fields;
use crate::reply::{Frames, Protocol};
use crate::request::{Input, Request};
use crate::service::Service;

pub type Completion = Native<Plain>;
pub type Infill = Native<infill::Middle>;

/// Where a route's prompts come from.
pub trait Prompts: Send + 'static {
    fn read(fields: &mut Fields, service: &Service, controls: &mut Controls) -> Result<Input>;
}

pub struct Plain;

impl Prompts for Plain {
    fn read(fields: &mut Fields, service: &Service, _: &mut Controls) -> Result<Input> {
        Input::read_prompts(fields.need("prompt")?, service)
    }
}

pub struct Native<P> {
    settings: Value,
    returns_tokens: bool,
    prompts: PhantomData<P>,
}

impl<P: Prompts> Protocol for Native<P> {
    fn read(fields: &mut Fields, service: &Service) -> Result<(Request, Self)> {
        let mut controls = Controls::read(fields, service)?;
        controls.read_choices(fields)?;
        controls.logprobs =
            top_len(fields.take_any(&["n_probs", "logprobs"]).filter(|field| field.value != false))?
                .filter(|&len| len > 0);
        let settings = params(&controls.sampling, controls.max_tokens);
        let returns_tokens = fields.get_or_default::<bool>("return_tokens")? || controls.streams;
        let input = P::read(fields, service, &mut controls)?;
        Ok((Request { input, controls }, Self { settings, returns_tokens, prompts: PhantomData }))
    }

    fn whole(&mut self, answer: &Answer) -> Value {
        let choices = answer.choices.iter().enumerate();
        let mut replies: Vec<_> = choices
            .map(|(index, choice)| {
                self.piece(answer, index, choice.joined(&BlockKind::Text), 0..choice.tokens.len())
            })
            .collect();
        if replies.len() == 1 { replies.remove(0) } else { replies.into() }
    }

    fn update(&mut self, answer: &Answer, update: &Update, out: &mut Frames) {
        out.data(&self.piece(answer, update.choice, update.text(), update.tokens.clone()));
    }

    fn keep_alive(&mut self, answer: &Answer, out: &mut Frames) {
        out.data(&self.piece(answer, answer.first_unfinished(), String::new(), 0..0));
    }
}

impl<P> Native<P> {
    fn piece(&self, answer: &Answer, index: usize, text: String, tokens: Range<usize>) -> Value {
        let (choice, prompt_len) = (&answer.choices[index], answer.prompt_of(index).len());
        let mut piece = json!({
            "index": index,
            "content": text,
            "tokens": if self.returns_tokens { &choice.tokens[tokens.clone()] } else { &[] },
            "stop": choice.ending().is_some(),
            "tokens_predicted": choice.tokens.len(),
            "tokens_evaluated": prompt_len,
        });
        if let Some(scores) = choice.scores.get(tokens).filter(|scores| !scores.is_empty()) {
            piece["completion_probabilities"] = logprobs(answer.service.tokenizer(), scores);
        }
        if let Some(ending) = choice.ending() {
            piece["stop_type"] = match ending {
                Ending::Done | Ending::Calls => "eos".into(),
                Ending::StopString => "word".into(),
                Ending::Length => "limit".into(),
            };
            piece["stopping_word"] = choice.stop.as_deref().unwrap_or_default().into();
            piece["truncated"] = (choice.stats.finish == Some(Finish::ContextFull)).into();
            piece["tokens_cached"] = choice.stats.cached.into();
            piece["model"] = answer.model().into();
            piece["generation_settings"] = self.settings.clone();
            piece["timings"] = timings(&choice.stats);
        }
        piece
    }
}
