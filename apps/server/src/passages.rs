//! The passages of a request for embeddings or a ranking, from their way into the queue to their results.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::Response;
use kvern_base::log;
use kvern_engine::Passage;
use serde::Serialize;
use tokio::sync::mpsc::{self, UnboundedSender};

use crate::fields::{Field, Fields};
use crate::http::{Shared, blocking, json_response};
use crate::service::Service;
use crate::worker::Order;
use crate::{Kind, Result};

/// The most passages in a request.
const MAX_PASSAGES: usize = 8192;

/// A protocol whose requests have a vector for each passage.
pub trait Pooled: Sized + Send + 'static {
    fn read(fields: &mut Fields, service: &Service) -> Result<(Vec<Passage>, Self)>;

    fn reply(self, vectors: Vec<Vec<f32>>, summary: Summary) -> impl Serialize;
}

/// What a reply has besides its results.
#[derive(Serialize)]
pub struct Summary {
    object: &'static str,
    model: String,
    usage: Usage,
}

#[derive(Serialize)]
struct Usage {
    prompt_tokens: usize,
    total_tokens: usize,
}

/// Takes a passage's result to its request. Results come in order.
pub struct Ticket {
    pub tokens: usize,
    pub results: UnboundedSender<std::result::Result<Vec<f32>, kvern_engine::Error>>,
}

/// The handler of such a route. Dropping it cancels its passages.
pub async fn pool<P: Pooled>(State(shared): State<Arc<Shared>>, http: Request) -> Result<Response> {
    let (sender, mut results) = mpsc::unbounded_channel();
    let prepare = move |fields: &mut Fields, service: &Arc<Service>| {
        let (passages, protocol) = P::read(fields, service)?;
        let (count, tokens) = (passages.len(), passages.iter().map(|passage| passage.tokens.len()).sum());
        // A place holds a context, as it does for an answer, so a batch of short texts turns nobody away.
        let places = service.queue.join(usize::div_ceil(tokens, service.context))?;
        let ticketed = passages.into_iter().map(|passage| {
            let ticket = Ticket { tokens: passage.tokens.len(), results: sender.clone() };
            (passage, ticket)
        });
        _ = service.orders.send(Order::Embed(ticketed.collect()));
        let usage = Usage { prompt_tokens: tokens, total_tokens: tokens };
        Ok((protocol, count, Summary { object: "list", model: service.offer.name.clone(), usage }, places))
    };
    let (protocol, count, summary, _places) = shared.with_fields(http, prepare).await?;
    let mut vectors = Vec::with_capacity(count);
    while vectors.len() < count {
        vectors.push(shared.receive(&mut results).await??);
    }
    log::info!("[inputs: {count}, of {} tokens]", summary.usage.total_tokens);
    // The text can be many megabytes.
    blocking(move || Ok(json_response(&protocol.reply(vectors, summary)))).await
}

/// The items of a list of passages.
pub fn items(field: Field) -> Result<impl ExactSizeIterator<Item = Field>> {
    match field.value.as_array() {
        Some(items) if items.len() > MAX_PASSAGES => {
            Err(field.invalid(format!("a list of {MAX_PASSAGES} at most")))
        }
        _ => field.list(),
    }
}

/// Refuses the passage of the field at `path` if it is empty or too long. Nothing is ever cut to fit.
pub fn checked(passage: Passage, path: &str, service: &Service) -> Result<Passage> {
    let (tokens, context) = (passage.tokens.len(), service.context);
    let error = |kind: Kind, problem: String| kind.error(format!("{path} {problem}"));
    match tokens {
        0 => Err(error(Kind::Invalid, "is empty".into())),
        _ if tokens > context => Err(error(
            Kind::Overflow { tokens, context },
            format!("is too long: it comes to {tokens} tokens, but the context holds {context}; split it"),
        )),
        _ => Ok(passage),
    }
}
