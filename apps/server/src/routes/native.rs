//! llama.cpp's own completions.

use std::marker::PhantomData;
use std::ops::Range;

use kvern_runtime::{Finish, Input};
use serde_json::{Value, json};

use super::info::params;
use super::openai::{add_reports, logprobs, timings};
use crate::Result;
use crate::answer::{Answer, BlockKind, Delta, Ending};
use crate::controls::{Controls, top_len};
use crate::fields::Fields;
use crate::models::Lease;
use crate::prompts::prompts;
use crate::reply::{Frames, Protocol};
use crate::service::Service;

pub type Completion = Native<Plain>;
pub type Infill = Native<Middle>;

/// Where a route's prompts come from.
pub trait Prompts: Send + 'static {
    fn read(fields: &mut Fields, service: &Service) -> Result<Input>;
}

pub struct Plain;

impl Prompts for Plain {
    fn read(fields: &mut Fields, service: &Service) -> Result<Input> {
        prompts(fields.need("prompt")?, service)
    }
}

pub struct Middle;

impl Prompts for Middle {
    fn read(fields: &mut Fields, _: &Service) -> Result<Input> {
        let mut files = Vec::new();
        for mut extra in fields.objects("input_extra")? {
            files.push((extra.get("filename")?.unwrap_or_else(|| "snippet".into()), extra.require("text")?));
        }
        // The prompt is the part of the cursor's line that has been typed.
        let prefix =
            fields.require::<String>("input_prefix")? + &fields.get_or_default::<String>("prompt")?;
        Ok(Input::Infill(kvern_runtime::Infill { prefix, suffix: fields.require("input_suffix")?, files }))
    }
}

pub struct Native<P> {
    settings: Value,
    returns_tokens: bool,
    prompts: PhantomData<P>,
}

impl<P: Prompts> Protocol for Native<P> {
    fn read(fields: &mut Fields, service: &Lease) -> Result<(Controls, Self)> {
        let mut controls = Controls::read(fields, service)?;
        controls.read_choices(fields)?;
        controls.request.logprobs =
            top_len(fields.take_any(&["n_probs", "logprobs"]).filter(|field| field.value != false))?
                .filter(|&len| len > 0);
        let settings = params(&controls.request.sampling, controls.request.max_tokens);
        let returns_tokens = fields.get_or_default::<bool>("return_tokens")? || controls.streams;
        let input = P::read(fields, service)?;
        Ok((controls.with_input(input), Self { settings, returns_tokens, prompts: PhantomData }))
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

    fn update(&mut self, answer: &Answer, delta: &Delta, out: &mut Frames) {
        out.data(&self.piece(answer, delta.choice, delta.text(), delta.tokens.clone()));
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
        add_reports(&mut piece, answer, index);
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
