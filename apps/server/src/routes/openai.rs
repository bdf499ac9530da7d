//! What OpenAI's protocols have in common with each other, and with llama.cpp's.

use kvern_runtime::{Logprob, Score, Stats, Timing};
use kvern_text::Tokenizer;
use serde_json::{Value, json};

use crate::Result;
use crate::answer::{Answer, Choice, Ending, Usage};
use crate::fields::Fields;
use crate::reply::Frames;

/// What surrounds the choices of a chat or a completion.
pub struct Envelope {
    prefix: &'static str,
    /// The `object` of a whole reply, and of a chunk.
    objects: [&'static str; 2],
    streams_usage: bool,
}

impl Envelope {
    pub fn read(fields: &mut Fields, prefix: &'static str, objects: [&'static str; 2]) -> Result<Self> {
        Ok(Self {
            prefix,
            objects,
            streams_usage: fields.object("stream_options")?.get_or_default("include_usage")?,
        })
    }

    pub fn whole(&self, answer: &Answer, choices: Value) -> Value {
        let mut reply = self.around(answer, self.objects[0], choices);
        (reply["usage"], reply["timings"]) = (usage(answer), timings(&answer.choices[0].stats));
        reply
    }

    pub fn send(&self, answer: &Answer, choice: Value, out: &mut Frames) {
        let index = choice["index"].as_u64().unwrap_or(0) as usize;
        let mut chunk = self.around(answer, self.objects[1], vec![choice].into());
        add_reports(&mut chunk, answer, index);
        if answer.is_complete() && !self.streams_usage {
            chunk["timings"] = timings(&answer.choices[0].stats);
        }
        out.data(&chunk);
    }

    pub fn end(&self, answer: &Answer, out: &mut Frames) {
        if self.streams_usage {
            let mut chunk = self.whole(answer, json!([]));
            chunk["object"] = self.objects[1].into();
            out.data(&chunk);
        }
        out.done();
    }

    fn around(&self, answer: &Answer, object: &str, choices: Value) -> Value {
        let id = format!("{}-{}", self.prefix, answer.id);
        let mut reply =
            json!({ "id": id, "object": object, "created": answer.created, "model": answer.model() });
        // `json!` would copy them, and with scores they can be megabytes.
        reply["choices"] = choices;
        reply
    }
}

pub fn finish_reason(choice: &Choice) -> Option<&'static str> {
    choice.ending().map(|ending| match ending {
        Ending::Done | Ending::StopString => "stop",
        Ending::Calls => "tool_calls",
        Ending::Length => "length",
    })
}

fn usage(answer: &Answer) -> Value {
    let Usage { prompt, cached, generated } = answer.usage();
    json!({
        "prompt_tokens": prompt,
        "completion_tokens": generated,
        "total_tokens": prompt + generated,
        "prompt_tokens_details": { "cached_tokens": cached },
    })
}

/// Adds what was asked for to a chunk of the choice at `index`.
pub fn add_reports(chunk: &mut Value, answer: &Answer, index: usize) {
    let Choice { stats, tokens, .. } = &answer.choices[index];
    if answer.reports.progress && tokens.is_empty() && stats.finish.is_none() {
        chunk["prompt_progress"] = json!({
            "total": answer.prompt_of(index).len(),
            "cache": stats.cached,
            "processed": stats.cached + stats.prompt.tokens,
            "time_ms": stats.prompt.time.as_millis() as u64,
        });
    }
    if answer.reports.timings && !tokens.is_empty() {
        chunk["timings"] = timings(stats);
    }
}

pub fn timings(stats: &Stats) -> Value {
    let mut timings = json!({ "cache_n": stats.cached });
    let parts =
        [("prompt", stats.prompt.tokens, stats.prompt), ("predicted", stats.generated, stats.decoding)];
    for (part, count, timing @ Timing { tokens, time }) in parts {
        let milliseconds = time.as_secs_f64() * 1e3;
        timings[format!("{part}_n")] = count.into();
        timings[format!("{part}_ms")] = milliseconds.into();
        timings[format!("{part}_per_token_ms")] = (milliseconds / tokens.max(1) as f64).into();
        timings[format!("{part}_per_second")] = timing.rate().into();
    }
    if stats.drafted > 0 {
        timings["draft_n"] = stats.drafted.into();
        timings["draft_n_accepted"] = stats.accepted.into();
    }
    timings
}

/// A token's text. One that is only a part of a character is spelled out, so that no two are alike.
pub fn token_text(tokenizer: &Tokenizer, token: u32) -> String {
    String::from_utf8(tokenizer.token_bytes(token)).unwrap_or_else(|error| {
        error.as_bytes().iter().fold("bytes:".into(), |text, byte| format!("{text}\\x{byte:02x}"))
    })
}

/// The scores that a chat shows, which leave out the token that ends it.
pub fn shown_scores<'s>(tokenizer: &Tokenizer, scores: &'s [Score]) -> Vec<&'s Score> {
    scores.iter().filter(|score| !tokenizer.ends_generation(score.actual.token)).collect()
}

/// Scores in the form of a chat's.
pub fn logprobs<'s>(tokenizer: &Tokenizer, scores: impl IntoIterator<Item = &'s Score>) -> Value {
    let entry = |&Logprob { token, logprob }: &Logprob| {
        let (text, bytes) = (token_text(tokenizer, token), tokenizer.token_bytes(token));
        json!({ "id": token, "token": text, "bytes": bytes, "logprob": logprob })
    };
    let with_top = |score: &Score| {
        let mut actual = entry(&score.actual);
        actual["top_logprobs"] = score.top.iter().map(entry).collect();
        actual
    };
    scores.into_iter().map(with_top).collect()
}
