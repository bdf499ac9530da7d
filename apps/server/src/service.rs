//! The model that is served, and the way to it through the queue.

use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use kvern_runtime::{ChatOptions, Event, Prepared, Request, Runtime, Ticket, Transcriber, Update};
use kvern_text::Tokenizer;
use tokio::sync::{mpsc, watch};

use crate::metrics::Metrics;
use crate::queue::{Places, Queue};
use crate::{Error, Kind, Result};

/// A loaded model, and the settings that a request starts from.
pub struct ServedModel {
    /// The model.
    pub runtime: Arc<Runtime>,
    /// What replies call it. A request may call it anything.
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

pub struct Service {
    pub model: ServedModel,
    pub started: Timestamp,
    pub queue: Queue,
    /// The message of an internal failure of the model's thread, once there has been one.
    pub crash: watch::Sender<Option<String>>,
    metrics: Arc<Metrics>,
}

/// A request that the runtime is working on. Dropping it cancels that.
pub struct Submitted {
    /// The model never waits for a client. What piles up for a slow one is bounded by the context.
    pub updates: mpsc::UnboundedReceiver<Update>,
    _ticket: Ticket,
    _places: Places,
}

impl Service {
    pub fn new(model: ServedModel, metrics: Arc<Metrics>) -> Self {
        Self {
            started: Timestamp::now(),
            queue: Queue::new(model.runtime.sequences() + model.queue),
            crash: watch::Sender::new(None),
            model,
            metrics,
        }
    }

    pub fn runtime(&self) -> &Runtime {
        &self.model.runtime
    }

    pub fn context(&self) -> usize {
        self.runtime().context()
    }

    pub fn tokenizer(&self) -> &Tokenizer {
        self.runtime().model().tokenizer()
    }

    /// Starts a request that takes this many places in the queue.
    pub fn submit(&self, prepared: Prepared, places: usize) -> Result<Submitted> {
        let places = self.queue.join(places)?;
        let (sender, updates) = mpsc::unbounded_channel();
        let (metrics, crash, arrived) = (self.metrics.clone(), self.crash.clone(), Instant::now());
        let ticket = self.runtime().submit(prepared, move |update| {
            metrics.count(&update, arrived);
            match update.events.first() {
                // No protocol reports the progress of prefill.
                None => return,
                Some(Event::Failed(kvern_runtime::Error::Internal(message))) => {
                    crash.send_replace(Some(message.clone()));
                }
                Some(_) => {}
            }
            // A client that has left has dropped its ticket too.
            _ = sender.send(update);
        });
        Ok(Submitted { updates, _ticket: ticket, _places: places })
    }

    /// The refusal of a kind of work that this server does not do.
    pub fn lacks(&self, work: &str) -> Error {
        let does = match self.runtime().pooler() {
            None => "generates text; to do otherwise, start it with --embeddings or --reranking".into(),
            Some(pooler) if pooler.gives_relevance() => "ranks documents, at /v1/rerank".into(),
            Some(pooler) if pooler.ranks() => {
                format!("has a classifier of {} labels, whose scores kvern embed shows", pooler.dimensions())
            }
            Some(_) => "gives embeddings, at /v1/embeddings".into(),
        };
        Kind::Unsupported.error(format!("this server does not support {work}: it {does}"))
    }
}

/// A model that transcribes, which a server has in place of a [`Service`].
pub struct SpeechService {
    pub transcriber: Arc<Transcriber>,
    pub name: String,
    pub started: Timestamp,
    pub queue: Queue,
}
