//! The passages of a request for embeddings or a ranking, from their way into the queue to their results.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::Response;
use kvern_base::log;
use kvern_runtime::limits::MAX_PASSAGES;
use kvern_runtime::{EngineError, Event, Input, Pool, Truncation};
use serde::Serialize;

use crate::blocking::blocking;
use crate::fields::{Field, Fields};
use crate::http::{Call, Shared};
use crate::json::json_response;
use crate::models::Lease;
use crate::{Error, Kind, Result};

/// A protocol whose requests have a vector for each passage.
pub trait Pooled: Sized + Send + 'static {
    fn read(fields: &mut Fields, service: &Lease) -> Result<(Pool, Self)>;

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

impl Summary {
    pub fn tokens(&self) -> usize {
        self.usage.total_tokens
    }
}

/// The handler of such a route. Dropping it cancels its passages.
pub async fn pool<P: Pooled>(State(shared): State<Arc<Shared>>, http: Request) -> Result<Response> {
    let call = shared.call(http).await?;
    answer::<P>(shared, call).await
}

pub async fn answer<P: Pooled>(shared: Arc<Shared>, call: Call) -> Result<Response> {
    let _lease = call.service.clone();
    let start = |fields: &mut Fields, service: &Lease| {
        let (pool, protocol) = P::read(fields, service)?;
        let prepared = service.runtime().prepare(Input::Pool(pool).into());
        let prepared = prepared.map_err(|error| refusal(error, &protocol))?;
        let (count, tokens) = (prepared.results(), prepared.prompts().map(<[u32]>::len).sum());
        // A place holds a context, as it does for an answer, so a batch of short texts turns nobody away.
        let submitted = service.submit(prepared, usize::div_ceil(tokens, service.context()))?;
        let usage = Usage { prompt_tokens: tokens, total_tokens: tokens };
        Ok((
            protocol,
            count,
            Summary { object: "list", model: service.policy.name.clone(), usage },
            submitted,
        ))
    };
    let (protocol, count, summary, mut submitted) = shared.with_fields(call, start).await?;
    let mut vectors = vec![Vec::new(); count];
    let mut missing = count;
    while missing > 0 {
        let mut update = shared.receive(&mut submitted.updates).await?;
        match update.events.pop() {
            Some(Event::Pooled(vector)) => (vectors[update.index], missing) = (vector, missing - 1),
            Some(Event::Failed(error)) => return Err(error.into()),
            _ => {}
        }
    }
    log::write(shared.reports, format_args!("[inputs: {count}, of {} tokens]", summary.tokens()));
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

/// Reads `truncate`, which Cohere gives as a word, and vLLM's `truncate_prompt_tokens`. Only a text's end is ever cut.
pub fn truncation(fields: &mut Fields, by_default: bool) -> Result<Option<Truncation>> {
    let cuts = match fields.take("truncate") {
        None => by_default,
        Some(field) if field.value == true || field.value == "END" => true,
        Some(field) if field.value == false || field.value == "NONE" => false,
        Some(field) => return Err(field.invalid("true, false, END or NONE")),
    };
    let side = fields.take_any(&["truncation_direction", "truncation_side"]);
    if let Some(side) = side.filter(|side| side.value != "right" && side.value != "Right") {
        return Err(side.invalid("right"));
    }
    let tokens = match fields.take("truncate_prompt_tokens") {
        Some(field) if field.value == 0 => return Err(field.invalid("1 or more, or -1 for the context")),
        field => field.map(|field| field.limit()).transpose()?,
    };
    Ok((cuts || tokens.is_some()).then_some(Truncation { tokens: tokens.flatten(), document_tokens: None }))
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
                "{path} is too long: it comes to {tokens} tokens, but the context holds {context}; split it, or set truncate"
            ))
        }
        cause => cause.into(),
    }
}
