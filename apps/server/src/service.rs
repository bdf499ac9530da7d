//! The model that is served, and what requests need of it besides the engine.

use std::sync::{Arc, mpsc};

use jiff::Timestamp;
use kvern_base::log;
use kvern_engine::{Compiler, Grammar, Recipe, Sampling, check_length};
use kvern_models::Model;
use kvern_text::{ChatOptions, ChatPrompt, ChatTemplate, EncodeOptions, Tokenizer};
use serde_json::Value;

use crate::conversation::Conversation;
use crate::fields::Field;
use crate::metrics::Metrics;
use crate::queue::Queue;
use crate::worker::{Order, Worker};
use crate::{Error, Kind, Result};

/// A model, and the settings that a request starts from.
pub struct Offer {
    /// The model.
    pub model: &'static Model,
    /// What replies call it. A request may call it anything.
    pub name: String,
    /// Writes the prompts of conversations.
    pub template: ChatTemplate,
    /// The template's settings.
    pub chat: ChatOptions,
    /// How tokens are chosen.
    pub sampling: Sampling,
    /// The most tokens in any answer.
    pub max_tokens: Option<usize>,
    /// Compiles grammars for the model.
    pub constraints: Compiler,
    /// The constraint on a request that has none of its own.
    pub grammar: Option<Grammar>,
    /// Leaves reasoning in an answer's text, between `<think>` and `</think>`.
    pub inlines_reasoning: bool,
    /// How many answers may wait, besides those that the engine runs.
    pub queue: usize,
    /// Whether a request for embeddings may hold token ids.
    pub embeds_token_ids: bool,
}

pub struct Service {
    pub offer: Offer,
    /// How passages become vectors, if the server does that in place of generating.
    pub recipe: Option<Recipe<'static>>,
    pub context: usize,
    pub sequences: usize,
    pub started: Timestamp,
    pub queue: Queue,
    pub orders: mpsc::Sender<Order>,
    pub metrics: Arc<Metrics>,
}

impl Service {
    pub fn new(offer: Offer, worker: &Worker, orders: mpsc::Sender<Order>, metrics: Arc<Metrics>) -> Self {
        let engine = worker.engine();
        if worker.recipe().is_none() {
            log::info!("{}", offer.template.describe_formats(offer.model.tokenizer()));
        }
        Self {
            recipe: worker.recipe(),
            context: engine.context(),
            sequences: engine.sequences(),
            started: Timestamp::now(),
            queue: Queue::new(engine.sequences() + offer.queue),
            offer,
            orders,
            metrics,
        }
    }

    /// The refusal of a kind of work that this server does not do.
    pub fn lacks(&self, work: &str) -> Error {
        let does = match self.recipe {
            None => "generates text; to do otherwise, start it with --embeddings or --reranking".into(),
            Some(recipe) if recipe.gives_relevance() => "ranks documents, at /v1/rerank".into(),
            Some(recipe) if recipe.ranks() => {
                format!("has a classifier of {} labels, whose scores kvern embed shows", recipe.dimensions())
            }
            Some(_) => "gives embeddings, at /v1/embeddings".into(),
        };
        Kind::Unsupported.error(format!("this server does not support {work}: it {does}"))
    }

    pub fn tokenizer(&self) -> &'static Tokenizer {
        self.offer.model.tokenizer()
    }

    pub fn encode(&self, text: &str, options: EncodeOptions) -> Result<Vec<u32>> {
        self.check_length(text.len())?;
        Ok(self.tokenizer().encode(text, options))
    }

    pub fn render(&self, conversation: &Conversation) -> Result<ChatPrompt> {
        self.check_length(conversation.bytes())?;
        Ok(self.offer.template.prompt(self.tokenizer(), &conversation.messages, &conversation.options)?)
    }

    pub fn token(&self, field: &Field) -> Result<u32> {
        Ok(field.integer(0..=self.offer.model.config().vocabulary as i64 - 1)? as u32)
    }

    /// The tokens of a text, or of a list of ids and texts. Only a text that comes first gets BOS.
    pub fn tokens(&self, field: Field, options: EncodeOptions) -> Result<Vec<u32>> {
        let texts = field.value.as_array().into_iter().flatten().filter_map(Value::as_str);
        self.check_length(texts.map(str::len).sum())?;
        match &field.value {
            Value::String(text) => return self.encode(text, options),
            Value::Array(_) => {}
            _ => return Err(field.invalid("a string or a list of token ids")),
        }
        let mut tokens = Vec::new();
        for (index, piece) in field.list()?.enumerate() {
            let options = EncodeOptions { add_bos: options.add_bos && index == 0, ..options };
            match &piece.value {
                Value::String(text) => tokens.extend(self.encode(text, options)?),
                _ => tokens.push(self.token(&piece)?),
            }
        }
        Ok(tokens)
    }

    pub fn check_length(&self, bytes: usize) -> Result<()> {
        Ok(check_length(bytes, self.context)?)
    }
}
