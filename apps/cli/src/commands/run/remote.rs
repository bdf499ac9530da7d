//! Answers through a running server's chat completions.

use std::io::{BufRead, BufReader};
use std::net::IpAddr;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use kvern_base::log;
use kvern_runtime::{Finish, Message, Stats, Timing};
use serde_json::{Map, Value, json};
use ureq::http::Uri;
use ureq::{Agent, Body};

use super::respondent::{PATIENCE, Reply, Respondent, is_crowded, report};
use super::screen::Screen;
use crate::flags::SamplingFlags;
use crate::outcome::{Failure, Result, harmless};

const CONNECTING: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Remote {
    agent: Agent,
    /// With no `/v1`.
    url: String,
    key: Option<String>,
    /// What all the requests of a chat share.
    fields: Map<String, Value>,
}

impl Remote {
    pub fn new(address: &str, key: Option<String>, mut fields: Map<String, Value>) -> Result<Self> {
        let address = address.trim_end_matches('/').trim_end_matches("/v1");
        let url = if address.contains("://") { address.into() } else { format!("http://{address}") };
        let Some(host) = url.parse::<Uri>().ok().and_then(|uri| uri.host().map(String::from)) else {
            return Err(Failure::Usage(format!(
                "--server needs an address such as 127.0.0.1:8080, not {address:?}"
            )));
        };
        let mut config = Agent::config_builder()
            .tls_config(kvern_store::tls())
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_connect(Some(CONNECTING));
        // A proxy for the internet must not see a conversation that was to stay on this machine.
        if host == "localhost"
            || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        {
            config = config.proxy(None);
        }
        fields.retain(|_, value| !value.is_null());
        Ok(Self { agent: config.build().new_agent(), url, key, fields })
    }

    fn body(&self, messages: &[Message]) -> Map<String, Value> {
        let mut body = self.fields.clone();
        body.insert("messages".into(), messages.iter().map(turn).collect());
        body
    }

    /// The body of a reply that is no refusal.
    fn post(&self, route: &str, body: Map<String, Value>) -> Result<Body> {
        let mut request = self.agent.post(format!("{}{route}", self.url)).content_type("application/json");
        if let Some(key) = &self.key {
            request = request.header("authorization", format!("Bearer {key}"));
        }
        let mut reply = request
            .send(Value::Object(body).to_string())
            .map_err(|error| Failure::Failed(format!("cannot reach {}: {error}", self.url)))?;
        let status = reply.status();
        if status.is_success() {
            return Ok(reply.into_body());
        }
        let said = serde_json::from_str(&reply.body_mut().read_to_string().unwrap_or_default());
        let cause = match status.as_u16() {
            401 => Some("the server needs its key, given with --api-key".into()),
            _ => said.ok().as_ref().and_then(error_in),
        };
        Err(Failure::Failed(cause.unwrap_or_else(|| format!("{} answered {status}", self.url))))
    }

    /// Passes each chunk of a stream to `take`, until that returns false.
    fn listen(&self, body: Map<String, Value>, take: impl Fn(Value) -> bool) -> Result {
        for line in BufReader::new(self.post("/v1/chat/completions", body)?.into_reader()).lines() {
            let Ok(line) = line else { break };
            let chunk = match line.strip_prefix("data:").map(str::trim) {
                None => continue,
                Some("[DONE]") => return Ok(()),
                Some(data) => serde_json::from_str(data)?,
            };
            if let Some(cause) = error_in(&chunk) {
                return Err(Failure::Failed(cause));
            }
            if !take(chunk) {
                break;
            }
        }
        Err(Failure::Failed("the connection to the server ended before the answer did".into()))
    }
}

impl Respondent for Remote {
    /// The server says so itself, if its model cannot see.
    fn check_sight(&self) -> Result {
        Ok(())
    }

    fn is_crowded_by(&self, messages: &[Message]) -> bool {
        let count = || {
            let mut body = self.body(messages);
            body.retain(|name, _| matches!(&**name, "model" | "messages" | "chat_template_kwargs"));
            let reply: Value =
                serde_json::from_reader(self.post("/tokenize", body).ok()?.into_reader()).ok()?;
            let max_tokens = self.fields.get("max_tokens").and_then(whole);
            Some(is_crowded(whole(&reply["count"])?, whole(&reply["max_model_len"])?, max_tokens))
        };
        count().unwrap_or(false)
    }

    fn answer(
        &mut self,
        messages: &[Message],
        sampling: &SamplingFlags,
        cancelled: &dyn Fn() -> bool,
    ) -> Result<Reply> {
        let mut body = self.body(messages);
        body.extend(sampling.fields()?);
        body.extend([("stream".into(), true.into()), ("return_progress".into(), true.into())]);
        // A read cannot be cancelled, so it has a thread, which hangs up once nobody listens.
        let (server, (sender, chunks)) = (self.clone(), mpsc::channel());
        thread::spawn(move || {
            if let Err(failure) = server.listen(body, |chunk| sender.send(Ok(chunk)).is_ok()) {
                _ = sender.send(Err(failure));
            }
        });

        let (mut screen, mut timings, mut finish) = (Screen::new(), None, None);
        while !cancelled() {
            match chunks.recv_timeout(PATIENCE) {
                Ok(Ok(chunk)) => {
                    show(&chunk, &mut screen)?;
                    timings = chunk.get("timings").map(stats).or(timings);
                    finish = finish_in(&chunk).or(finish);
                }
                Ok(Err(failure)) => return screen.abandon().map(|()| Reply::Refused(failure.into_message())),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        let answer = screen.finish()?;
        if finish == Some(Finish::TokenLimit) && !self.fields.contains_key("max_tokens") {
            log::warn!("the answer was cut short, by the server's limit or its context");
        }
        timings.into_iter().for_each(|stats| report(&answer, Stats { finish, ..stats }));
        Ok(Reply::Answer(answer))
    }
}

fn turn(message: &Message) -> Value {
    let mut turn = json!({ "role": message.role, "content": message.content });
    if !message.images.is_empty() {
        let pictures = message.images.iter().map(|(_, image)| {
            let url = format!("data:{};base64,{}", image.media_type(), BASE64_STANDARD.encode(image.bytes()));
            json!({ "type": "image_url", "image_url": { "url": url } })
        });
        turn["content"] = pictures.chain([json!({ "type": "text", "text": message.content })]).collect();
    }
    if !message.reasoning.is_empty() {
        turn["reasoning_content"] = message.reasoning.as_str().into();
    }
    turn
}

fn show(chunk: &Value, screen: &mut Screen) -> Result {
    let progress = ["cache", "processed", "total"].map(|name| whole(&chunk["prompt_progress"][name]));
    if let [Some(cached), Some(done), Some(total)] = progress {
        screen.prefill(done.saturating_sub(cached), total.saturating_sub(cached));
    }
    let said = |name| chunk["choices"][0]["delta"][name].as_str().filter(|text| !text.is_empty());
    said("reasoning_content").into_iter().for_each(|text| screen.reasoning(text));
    said("content").map_or(Ok(()), |text| screen.content(text))
}

/// The protocol tells neither a full context from the limit, nor a stop string from the end token.
fn finish_in(chunk: &Value) -> Option<Finish> {
    let reason = chunk["choices"][0]["finish_reason"].as_str()?;
    Some(if reason == "length" { Finish::TokenLimit } else { Finish::EndToken })
}

fn stats(timings: &Value) -> Stats {
    let count = |name: &str| whole(&timings[name]).unwrap_or(0);
    let timing = |part: &str| {
        let (tokens, rate) = (count(&format!("{part}_n")), timings[format!("{part}_per_second")].as_f64());
        Timing {
            tokens,
            time: Duration::try_from_secs_f64(tokens as f64 / rate.unwrap_or(0.0)).unwrap_or_default(),
        }
    };
    Stats {
        cached: count("cache_n"),
        prompt: timing("prompt"),
        generated: count("predicted_n"),
        decoding: timing("predicted"),
        drafted: count("draft_n"),
        accepted: count("draft_n_accepted"),
        finish: None,
    }
}

fn whole(value: &Value) -> Option<usize> {
    value.as_u64()?.try_into().ok()
}

fn error_in(reply: &Value) -> Option<String> {
    reply["error"]["message"].as_str().or(reply["error"].as_str()).map(harmless)
}
