//! The passages of a request for embeddings or a ranking, from their way into the queue to their results.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::Response;
use kvern_base::log;
use kvern_runtime::limits::MAX_PASSAGES;
use kvern_runtime::{EngineError, Event, Input, Pool};
use serde::Serialize;

use crate::fields::{Field, Fields};
use crate::http::{Shared, blocking};
use crate::json::json_response;
use crate::service::Service;
use crate::{Error, Kind, Result};

/// A protocol whose requests have a vector for each passage.
pub trait Pooled: Sized + Send + 'static {
    fn read(fields: &mut Fields, service: &Service) -> Result<(Pool, Self)>;

    /// What an error calls the passage at `index`.
    fn path(&self, index: usize) -> String;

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

/// The handler of such a route. Dropping it cancels its passages.
pub async fn pool<P: Pooled>(State(shared): State<Arc<Shared>>, http: Request) -> Result<Response> {
    let start = |fields: &mut Fields, service: &Arc<Service>| {
        let (pool, protocol) = P::read(fields, service)?;
        let prepared = service.runtime().prepare(Input::Pool(pool).into());
        let prepared = prepared.map_err(|error| refusal(error, &protocol))?;
        let (count, tokens) = (prepared.results(), prepared.prompts().map(<[u32]>::len).sum());
        // A place holds a context, as it does for an answer, so a batch of short texts turns nobody away.
        let submitted = service.submit(prepared, usize::div_ceil(tokens, service.context()))?;
        let usage = Usage { prompt_tokens: tokens, total_tokens: tokens };
        Ok((protocol, count, Summary { object: "list", model: service.model.name.clone(), usage }, submitted))
    };
    let (protocol, count, summary, mut submitted) = shared.with_fields(http, start).await?;
    let mut vectors = vec![Vec::new(); count];
    for _ in 0..count {
        let mut update = shared.receive(&mut submitted.updates).await?;
        match update.events.pop() {
            Some(Event::Pooled(vector)) => vectors[update.index] = vector,
            Some(Event::Failed(error)) => return Err(error.into()),
            _ => unreachable!("a passage has one event"),
        }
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

/// Names the field of a passage that is empty or too long.
fn refusal(error: kvern_runtime::Error, protocol: &impl Pooled) -> Error {
    use kvern_runtime::Error::{Engine, Passage};
    let Passage { index, cause } = error else { return error.into() };
    let path = protocol.path(index);
    match *cause {
        Engine(EngineError::EmptyPrompt) => Kind::Invalid.error(format!("{path} is empty")),
        Engine(EngineError::ContextExceeded { tokens, context }) => {
            Kind::Overflow { tokens, context }.error(format!(
                "{path} is too long: it comes to {tokens} tokens, but the context holds {context}; split it"
            ))
        }
        cause => cause.into(),
    }
}
