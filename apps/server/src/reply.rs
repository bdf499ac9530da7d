//! Sends an answer in some protocol, whole or as a stream that always has an ending.

use std::convert::Infallible;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use kvern_base::log;
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use crate::answer::{Answer, Delta, Reports, Usage};
use crate::blocking::blocking;
use crate::controls::Controls;
use crate::error::Dialect;
use crate::fields::Fields;
use crate::http::{Call, Shared};
use crate::json::json_response;
use crate::models::Lease;
use crate::service::Submitted;
use crate::{Error, Result};

pub const EVENTS: &str = "text/event-stream";

/// The translation between one protocol and the runtime's request and events.
pub trait Protocol: Sized + Send + 'static {
    /// The media type of its streams.
    const STREAM: &str = EVENTS;

    fn read(fields: &mut Fields, service: &Lease) -> Result<(Controls, Self)>;

    /// The reply to a request that is not streamed.
    fn whole(&mut self, answer: &Answer) -> Value;

    /// The stream's first events.
    fn begin(&mut self, _: &Answer, _: &mut Frames) {}

    fn update(&mut self, answer: &Answer, delta: &Delta, out: &mut Frames);

    /// An event that says nothing new. Some clients do not count a comment as a sign of life.
    fn keep_alive(&mut self, answer: &Answer, out: &mut Frames);

    /// The last events of a complete answer.
    fn end(&mut self, _: &Answer, _: &mut Frames) {}

    fn fail(&mut self, error: &Error, out: &mut Frames) {
        out.data(&error.body(Dialect::Plain));
    }

    /// A stream to send in place of an error's status, for a request that could not start.
    fn refuse_stream(&mut self, _: &Error) -> Option<Frames> {
        None
    }
}

/// Server-sent events or lines of JSON, to be written together.
#[derive(Default)]
pub struct Frames(String);

impl Frames {
    pub fn data(&mut self, data: &Value) {
        _ = write!(self.0, "data: {data}\n\n");
    }

    /// An event that is named after its `type`.
    pub fn event(&mut self, data: &Value) {
        _ = writeln!(self.0, "event: {}", data["type"].as_str().unwrap_or_default());
        self.data(data);
    }

    pub fn line(&mut self, data: &Value) {
        _ = writeln!(self.0, "{data}");
    }

    pub fn done(&mut self) {
        self.0 += "data: [DONE]\n\n";
    }
}

/// An answer that has been queued. Dropping it cancels its jobs.
struct Pending {
    answer: Answer,
    submitted: Submitted,
}

impl Pending {
    fn start(request: kvern_runtime::Request, reports: Reports, service: &Lease) -> Result<Self> {
        let prepared = service.runtime().prepare(request)?;
        if prepared.first_turn() > 0 {
            log::warn!("the conversation is too long for the context, so its oldest turns are left out");
        }
        let results = prepared.results();
        let answer =
            Answer::new(service.clone(), prepared.prompts().map(Vec::from).collect(), results, reports);
        Ok(Self { answer, submitted: service.submit(prepared, results)? })
    }

    async fn next(&mut self, shared: &Shared) -> Result<Delta> {
        let delta = self.answer.apply(shared.receive(&mut self.submitted.updates).await?)?;
        if self.answer.is_complete() {
            let Usage { prompt, cached, generated } = self.answer.usage();
            let rate = self.answer.choices[0].stats.decoding.rate();
            let line = format_args!(
                "[prompt: {prompt} tokens, {cached} cached; answer: {generated} tokens, {rate:.1}/s]"
            );
            log::write(shared.reports, line);
        }
        Ok(delta)
    }
}

/// The handler of a route that generates.
pub async fn generate<P: Protocol>(State(shared): State<Arc<Shared>>, http: Request) -> Result<Response> {
    let call = shared.call(http).await?;
    answer::<P>(shared, call).await
}

pub async fn answer<P: Protocol>(shared: Arc<Shared>, call: Call) -> Result<Response> {
    let prepare = |fields: &mut Fields, service: &Lease| {
        if service.runtime().pooler().is_some() {
            return Err(service.lacks("generation"));
        }
        let (Controls { request, streams, reports, .. }, protocol) = P::read(fields, service)?;
        Ok((streams, protocol, Pending::start(request, reports, service)))
    };
    match shared.with_fields(call, prepare).await? {
        (true, protocol, Ok(pending)) => Ok(stream(protocol, pending, shared)),
        (true, mut protocol, Err(error)) => match protocol.refuse_stream(&error) {
            Some(frames) => Ok(stream_response(P::STREAM, frames.0.into())),
            None => Err(error),
        },
        (false, mut protocol, pending) => {
            let mut pending = pending?;
            while !pending.answer.is_complete() {
                pending.next(&shared).await?;
            }
            // With scores, the text can be many megabytes.
            blocking(move || Ok(json_response(&protocol.whole(&pending.answer)))).await
        }
    }
}

struct Stream<P> {
    protocol: P,
    pending: Pending,
    shared: Arc<Shared>,
    out: Frames,
}

fn stream<P: Protocol>(mut protocol: P, pending: Pending, shared: Arc<Shared>) -> Response {
    let mut out = Frames::default();
    protocol.begin(&pending.answer, &mut out);
    let chunks = stream::unfold(Some(Stream { protocol, pending, shared, out }), |stream| async {
        let mut stream = stream?;
        let goes_on = stream.fill(stream.shared.limits.keep_alive).await;
        Some((Ok::<_, Infallible>(std::mem::take(&mut stream.out.0)), goes_on.then_some(stream)))
    });
    stream_response(P::STREAM, Body::from_stream(chunks))
}

impl<P: Protocol> Stream<P> {
    /// Waits until there is something to send, and returns whether more will follow.
    async fn fill(&mut self, patience: Duration) -> bool {
        let Self { protocol, pending, shared, out } = self;
        let deadline = Instant::now() + patience;
        while out.0.is_empty() {
            match timeout_at(deadline, pending.next(shared)).await {
                Ok(Ok(Delta { is_prefill: true, .. })) if !pending.answer.reports.progress => {}
                Ok(Ok(Delta { is_prefill: true, .. })) | Err(_) => protocol.keep_alive(&pending.answer, out),
                Ok(Ok(delta)) => protocol.update(&pending.answer, &delta, out),
                Ok(Err(error)) => {
                    log::error!("{}", error.message);
                    protocol.fail(&error, out);
                    return false;
                }
            }
            if pending.answer.is_complete() {
                protocol.end(&pending.answer, out);
                return false;
            }
        }
        true
    }
}

pub fn stream_response(media_type: &'static str, body: Body) -> Response {
    // The last of these stops nginx from holding events back.
    let headers = [
        (header::CONTENT_TYPE.as_str(), media_type),
        (header::CACHE_CONTROL.as_str(), "no-cache"),
        ("x-accel-buffering", "no"),
    ];
    (headers, body).into_response()
}
