//! OpenAI's transcriptions and translations.

mod form;

use std::convert::Infallible;
use std::sync::Arc;
use std::thread;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use kvern_runtime::{Recording, Segment, Subtitles, Transcription};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::blocking::blocking;
use crate::error::Dialect;
use crate::http::{self, Shared};
use crate::json::json_response;
use crate::reply::{EVENTS, stream_response};
use crate::{Kind, Result};
use form::{Form, Format};

/// What the thread of a recording reports.
enum Progress {
    Window(Vec<Segment>),
    Done { language: String, seconds: f64 },
}

type Reports = mpsc::UnboundedReceiver<Result<Progress>>;

pub async fn transcribe<const TRANSLATE: bool>(
    State(shared): State<Arc<Shared>>,
    request: Request,
) -> Result<Response> {
    let content_type = request.headers().get(header::CONTENT_TYPE).cloned();
    let (body, memory) = http::receive(request, &shared).await?.into_parts();
    let Form { model, file, listening, format, streams } =
        Form::read(content_type.as_ref(), body, TRANSLATE).await?;
    let speech = shared.lease(model.as_deref()).await?.speech()?;
    let held = (speech.queue.join(1)?, memory, speech.clone());
    let transcription = blocking(move || {
        let recording = Recording::new(file)
            .map_err(|error| Kind::Invalid.error(format!("file cannot be read: {error}")))?;
        Ok(speech.transcriber.transcribe(recording, &listening)?)
    });
    let mut reports = start(transcription.await?, held)?;
    if streams {
        return Ok(stream_text(reports, shared));
    }
    let mut segments = Vec::new();
    loop {
        match shared.receive(&mut reports).await?? {
            Progress::Window(more) => segments.extend(more),
            Progress::Done { language, seconds } => {
                let task = if TRANSLATE { "translate" } else { "transcribe" };
                return Ok(reply(
                    format,
                    &segments,
                    json!({ "task": task, "language": language, "duration": seconds }),
                ));
            }
        }
    }
}

/// Transcribes on a thread of its own, which keeps `held` until the end, or until nobody listens.
fn start(transcription: Transcription, held: impl Send + 'static) -> Result<Reports> {
    let (sender, reports) = mpsc::unbounded_channel();
    let work = move || {
        // The model may be unloaded once `held` is dropped, so that comes last.
        let (_held, mut transcription) = (held, transcription);
        for window in transcription.by_ref() {
            if sender.send(window.map(Progress::Window).map_err(Into::into)).is_err() {
                return;
            }
        }
        let language = transcription.language().unwrap_or_default().into();
        _ = sender.send(Ok(Progress::Done { language, seconds: transcription.seconds_done() }));
    };
    let thread = thread::Builder::new().name("recording".into()).spawn(work);
    thread
        .map(|_| reports)
        .map_err(|error| Kind::Internal.error(format!("no thread could be started: {error}")))
}

fn reply(format: Format, segments: &[Segment], mut verbose: Value) -> Response {
    let text = String::from_iter(segments.iter().map(|segment| &*segment.text));
    let subtitles = |kind: Subtitles| {
        let cues = segments.iter().zip(1..).map(|(segment, number)| kind.cue(number, segment));
        kind.header().to_owned() + &String::from_iter(cues)
    };
    match format {
        Format::Json => json_response(&json!({ "text": text.trim() })),
        Format::Text => format!("{}\n", text.trim()).into_response(),
        Format::Srt => subtitles(Subtitles::Srt).into_response(),
        Format::Vtt => ([(header::CONTENT_TYPE, "text/vtt")], subtitles(Subtitles::Vtt)).into_response(),
        Format::VerboseJson => {
            verbose["text"] = text.trim().into();
            verbose["segments"] =
                segments.iter().enumerate().map(|(id, segment)| describe(id, segment)).collect();
            json_response(&verbose)
        }
    }
}

fn describe(id: usize, segment: &Segment) -> Value {
    let Segment { start, end, text, tokens, temperature, mean_logprob, no_speech } = segment;
    let compressed = miniz_oxide::deflate::compress_to_vec_zlib(text.as_bytes(), 6);
    json!({
        "id": id,
        "seek": (start * 100.0) as u64,
        "start": start,
        "end": end,
        "text": text,
        "tokens": tokens,
        "temperature": temperature,
        "avg_logprob": mean_logprob,
        "compression_ratio": text.len() as f64 / compressed.len() as f64,
        "no_speech_prob": no_speech,
    })
}

/// An event for each window that has speech, and one with all of the text.
fn stream_text(reports: Reports, shared: Arc<Shared>) -> Response {
    let frames = stream::unfold(Some((reports, shared, String::new())), |state| async {
        let (mut reports, shared, mut text) = state?;
        let event = |data: Value| format!("data: {data}\n\n");
        let (frame, goes_on) = match timeout(shared.limits.keep_alive, shared.receive(&mut reports))
            .await
            .map(Result::flatten)
        {
            Ok(Ok(Progress::Window(segments))) if !segments.is_empty() => {
                let more = String::from_iter(segments.into_iter().map(|segment| segment.text));
                let delta = if text.is_empty() { more.trim_start() } else { &more };
                text += delta;
                (event(json!({ "type": "transcript.text.delta", "delta": delta })), true)
            }
            Ok(Ok(Progress::Done { .. })) => {
                (event(json!({ "type": "transcript.text.done", "text": text })), false)
            }
            Ok(Err(error)) => (event(error.body(Dialect::Plain)), false),
            Ok(Ok(Progress::Window(_))) | Err(_) => (":\n\n".into(), true),
        };
        Some((Ok::<_, Infallible>(frame), goes_on.then_some((reports, shared, text))))
    });
    stream_response(EVENTS, Body::from_stream(frames))
}
