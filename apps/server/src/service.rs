//! A loaded model, and the way to it through its queue.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use kvern_base::log;
use kvern_runtime::{
    Chat, ChatOptions, Event, Load, Pooler, Prepared, Request, Runtime, Ticket, Transcriber, Update,
};
use kvern_text::Tokenizer;
use tokio::sync::mpsc;

use crate::metrics::Metrics;
use crate::queue::{Places, Queue};
use crate::{Error, Kind, Result};

/// How many recordings may be under way. They take turns, and each holds a thread and its file.
const RECORDINGS: usize = 8;

/// How a model is served.
pub struct Policy {
    /// What replies call it.
    pub name: String,
    /// Its sampling and grammar hold unless a request has its own, and its `max_tokens` caps every answer.
    pub defaults: Request,
    /// The template's settings.
    pub chat: ChatOptions,
    /// Leaves reasoning in an answer's text, between `<think>` and `</think>`.
    pub inlines_reasoning: bool,
    /// How many answers may wait, besides those that the engine runs.
    pub queue: usize,
    /// Whether a request for embeddings may hold token ids.
    pub embeds_token_ids: bool,
    /// The hosts from which a request may have a picture fetched.
    pub image_hosts: Vec<String>,
}

pub enum Served {
    Text(Arc<Service>),
    Speech(Arc<SpeechService>),
}

pub struct Service {
    pub policy: Policy,
    runtime: Arc<Runtime>,
    /// Those of an answer whose request gives none.
    adapter_scales: Mutex<Vec<f32>>,
    queue: Queue,
    metrics: Arc<Metrics>,
    /// It is given the message of an internal failure of the model's thread.
    on_crash: Arc<dyn Fn(&str) + Send + Sync>,
}

/// A request that the runtime is working on. Dropping it cancels that.
pub struct Submitted {
    /// The model never waits for a client. What piles up for a slow one is bounded by the context.
    pub updates: mpsc::UnboundedReceiver<Update>,
    _ticket: Ticket,
    _places: Places,
}

impl Served {
    pub fn runtime(&self) -> Option<&Runtime> {
        if let Self::Text(service) = self { Some(service.runtime()) } else { None }
    }

    pub fn load(&self) -> Load {
        self.runtime().map(Runtime::load).unwrap_or_default()
    }
}

impl Service {
    pub fn new(
        runtime: Arc<Runtime>,
        policy: Policy,
        metrics: Arc<Metrics>,
        on_crash: impl Fn(&str) + Send + Sync + 'static,
    ) -> Self {
        if let Some(formats) = runtime.pooler().is_none().then(|| runtime.describe_formats()).flatten() {
            log::info!("{formats}");
        }
        let queue = Queue::new(runtime.sequences() + policy.queue);
        let adapter_scales =
            Mutex::new(runtime.model().adapters().iter().map(|adapter| adapter.scale).collect());
        Self { policy, runtime, adapter_scales, queue, metrics, on_crash: Arc::new(on_crash) }
    }

    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    pub fn context(&self) -> usize {
        self.runtime().context()
    }

    pub fn tokenizer(&self) -> &Tokenizer {
        self.runtime().model().tokenizer()
    }

    /// The tokens of a conversation, less any BOS that the tokenizer puts before a whole text.
    pub fn tokenize_without_bos(&self, chat: &Chat) -> Result<Vec<u32>> {
        let (tokens, bos) = (self.runtime().tokenize_chat(chat)?, self.tokenizer().with_bos(Vec::new()));
        Ok(tokens.strip_prefix(&bos[..]).unwrap_or(&tokens).to_vec())
    }

    pub fn adapter_scales(&self) -> Vec<f32> {
        self.adapter_scales.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn set_adapter_scales(&self, scales: Vec<f32>) {
        *self.adapter_scales.lock().unwrap_or_else(PoisonError::into_inner) = scales;
    }

    /// How it pools, if it gives embeddings.
    pub fn embedder(&self) -> Result<Pooler> {
        self.runtime().pooler().filter(|pooler| !pooler.ranks()).ok_or_else(|| self.lacks("embeddings"))
    }

    /// Starts a request that takes this many places in the queue.
    pub fn submit(&self, prepared: Prepared, places: usize) -> Result<Submitted> {
        let places = self.queue.join(places)?;
        let (sender, updates) = mpsc::unbounded_channel();
        let (metrics, on_crash, arrived) = (self.metrics.clone(), self.on_crash.clone(), Instant::now());
        let ticket = self.runtime().submit(prepared, move |update| {
            metrics.count(&update, arrived);
            if let Some(Event::Failed(kvern_runtime::Error::Internal(message))) = update.events.first() {
                on_crash(message);
            }
            // A client that has left has dropped its ticket too.
            _ = sender.send(update);
        });
        Ok(Submitted { updates, _ticket: ticket, _places: places })
    }

    /// The refusal of a kind of work that this model does not do.
    pub fn lacks(&self, work: &str) -> Error {
        let does = match self.runtime().pooler() {
            None => "generates text; to do otherwise, start it with --embeddings or --reranking".into(),
            Some(pooler) if pooler.gives_relevance() => "ranks documents, at /v1/rerank".into(),
            Some(pooler) if pooler.ranks() => {
                format!("has a classifier of {} labels, whose scores kvern embed shows", pooler.dimensions())
            }
            Some(_) => "gives embeddings, at /v1/embeddings".into(),
        };
        Kind::Unsupported.error(format!("{} does not support {work}: it {does}", self.policy.name))
    }
}

pub struct SpeechService {
    pub transcriber: Arc<Transcriber>,
    pub queue: Queue,
}

impl SpeechService {
    pub fn new(transcriber: Arc<Transcriber>) -> Self {
        Self { transcriber, queue: Queue::new(RECORDINGS) }
    }
}
