//! The one request that every protocol becomes, and its way into the queue.

use std::sync::Arc;

use kvern_base::log;
use kvern_engine::{Job, Parsing, Sampler, Sampling};
use kvern_text::{DecodeOptions, Detokenizer, EncodeOptions, Start, StopFilter};
use serde_json::Value;
use tokio::sync::mpsc;

use crate::answer::{Answer, Choice};
use crate::controls::Controls;
use crate::conversation::Conversation;
use crate::fields::Field;
use crate::reply::Pending;
use crate::service::Service;
use crate::worker::{Order, Relay};
use crate::{Error, Kind, Result};

/// The most answers to one request: its prompts times its choices.
const MAX_ANSWERS: usize = 1024;

pub struct Request {
    pub input: Input,
    pub controls: Controls,
}

pub enum Input {
    Chat(Box<Conversation>),
    /// Each is continued as it is.
    Prompts(Vec<Vec<u32>>),
}

impl Input {
    /// Reads one prompt, or a list of them. A list that holds an id is one prompt.
    pub fn read_prompts(field: Field, service: &Service) -> Result<Self> {
        let tokens = |field| service.tokens(field, EncodeOptions { add_bos: true, parse_special: true });
        match field.value.as_array() {
            Some(items) if !items.is_empty() && !items.iter().any(Value::is_number) => {
                check_answers(items.len())?;
                field.list()?.map(tokens).collect::<Result<_>>().map(Self::Prompts)
            }
            _ => Ok(Self::Prompts(vec![tokens(field)?])),
        }
    }
}

impl Request {
    /// Checks all that can be checked, and queues a job for each choice of each prompt.
    pub fn submit(self, service: &Arc<Service>) -> Result<Pending> {
        let Self { input, controls } = self;
        let grammar = controls.grammar.as_ref().or(service.offer.grammar.as_ref());
        let mut settled = None;
        let (prompts, constraint, parsing, starts_text) = match input {
            Input::Prompts(prompts) => {
                check_answers(prompts.len() * controls.choices)?;
                prompts.iter().try_for_each(|prompt| check_prompt(prompt, service))?;
                (
                    prompts,
                    grammar
                        .map(|grammar| service.offer.constraints.compile(grammar))
                        .transpose()
                        .map_err(kvern_engine::Error::from)?,
                    Parsing::default(),
                    false,
                )
            }
            Input::Chat(conversation) => {
                let (prompt, options) = (service.render(&conversation)?, &conversation.options);
                check_prompt(&prompt.tokens, service)?;
                let constraint = service
                    .offer
                    .constraints
                    .for_answer(&prompt.format, options, grammar)
                    .map_err(kvern_engine::Error::from)?;
                let starts_text = prompt.format.start != Start::Content;
                let parsing = Parsing::new(&prompt.format, options, service.tokenizer());
                settled = Some(prompt.settled);
                (vec![prompt.tokens], constraint, parsing, starts_text)
            }
        };
        let places = service.queue.join(prompts.len() * controls.choices)?;

        let decoder =
            Detokenizer::new(DecodeOptions { show_control: false, starts_text }).showing(controls.shown);
        let (sender, events) = mpsc::unbounded_channel();
        let (mut jobs, mut choices) = (Vec::new(), Vec::new());
        for prompt in &prompts {
            log::debug!("prompt: {:?}", service.tokenizer().decode(prompt, DecodeOptions::WHOLE));
            for choice in 0..controls.choices {
                let seed = controls.sampling.seed.map(|seed| seed.wrapping_add(choice as u64));
                let mut sampler =
                    Sampler::new(Sampling { seed, ..controls.sampling.clone() }, service.offer.model)?;
                sampler.constrain(constraint.clone());
                let job = Job {
                    settled,
                    max_tokens: controls.max_tokens,
                    decoder: decoder.clone(),
                    stop: StopFilter::new(&controls.stop),
                    parsing: parsing.clone(),
                    logprobs: controls.logprobs,
                    scores_prompt: controls.scores_prompt,
                    reuses_cache: controls.reuses_cache,
                    ..Job::new(prompt.clone(), sampler)
                };
                jobs.push((job, Relay::new(choices.len(), sender.clone(), service.metrics.clone())));
                choices.push(Choice::default());
            }
        }
        // If the engine has gone, the events end, and that is reported there.
        _ = service.orders.send(Order::Run(jobs, controls.cache_scope));
        Ok(Pending { answer: Answer::new(service.clone(), prompts, choices), events, _places: places })
    }
}

fn check_answers(count: usize) -> Result<()> {
    if count <= MAX_ANSWERS {
        return Ok(());
    }
    Err(Kind::Invalid.error(format!("prompt and n ask for {count} answers, and {MAX_ANSWERS} is the most")))
}

/// The engine would refuse it too, but only after a stream has sent its status.
fn check_prompt(prompt: &[u32], service: &Service) -> Result<()> {
    match prompt.len() {
        0 => Err(Kind::Invalid.error("prompt is empty")),
        tokens if tokens > service.context => Err(Error::overflow(tokens, service.context)),
        _ => Ok(()),
    }
}
