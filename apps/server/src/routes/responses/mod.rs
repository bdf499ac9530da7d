//! OpenAI's responses, with nothing stored between them.

mod request;
mod tools;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::answer::{Answer, BlockKind, Change, Delta, Ending, Usage, new_id};
use crate::controls::{Controls, response_format};
use crate::error::Dialect;
use crate::fields::Fields;
use crate::models::Lease;
use crate::reply::{Frames, Protocol};
use crate::service::Service;
use crate::{Error, Kind, Result};
use tools::{Tools, custom_input};

/// The most JSON that a response repeats from its request, besides the instructions, which the context bounds.
const MAX_REPEATED_BYTES: usize = 4 << 20;

pub struct Responses {
    /// The fields that every copy of the response has. As text, they take little memory while it waits.
    fixed: String,
    tools: Tools,
    events: usize,
}

impl Protocol for Responses {
    fn read(fields: &mut Fields, service: &Lease) -> Result<(Controls, Self)> {
        let fixed = fixed_fields(fields, service)?;
        let mut controls = Controls::read(fields, service)?;
        controls.constrain(response_format(fields.object("text")?.object("format")?)?)?;
        fields.refuse("background", false)?;
        fields.refuse("top_logprobs", 0)?;
        fields.skip(&["include", "stream_options", "truncation"]);
        let (conversation, tools) = request::conversation(fields, service)?;
        Ok((controls.with_input(conversation), Self { fixed, tools, events: 0 }))
    }

    fn whole(&mut self, answer: &Answer) -> Value {
        let (choice, Usage { prompt, cached, generated }) = (&answer.choices[0], answer.usage());
        let is_cut = choice.ending() == Some(Ending::Length);
        let mut response = self.response(if is_cut { "incomplete" } else { "completed" });
        response["incomplete_details"] = is_cut.then(|| json!({ "reason": "max_output_tokens" })).into();
        response["output"] = (0..choice.blocks.len()).map(|index| self.item(answer, index, true)).collect();
        response["usage"] = json!({
            "input_tokens": prompt,
            "input_tokens_details": { "cached_tokens": cached, "cache_write_tokens": 0 },
            "output_tokens": generated,
            "output_tokens_details": { "reasoning_tokens": choice.reasoning_tokens },
            "total_tokens": prompt + generated,
        });
        response
    }

    fn begin(&mut self, answer: &Answer, out: &mut Frames) {
        self.send("created", json!({ "response": self.response("in_progress") }), out);
        self.keep_alive(answer, out);
    }

    fn update(&mut self, answer: &Answer, delta: &Delta, out: &mut Frames) {
        for &(index, ref change) in &delta.changes {
            let block = &answer.choices[0].blocks[index];
            let (stream, field, part) = self.text_of(&block.kind);
            let place =
                json!({ "item_id": item_id(answer, index), "output_index": index, "content_index": 0 });
            let with = |name: &str, value: Value| {
                let mut event = place.clone();
                event[name] = value;
                if block.kind == BlockKind::Text && name != "part" {
                    event["logprobs"] = json!([]);
                }
                event
            };
            match change {
                Change::Opened => {
                    self.send(
                        "output_item.added",
                        json!({ "output_index": index, "item": self.item(answer, index, false) }),
                        out,
                    );
                    part.inspect(|part| {
                        self.send("content_part.added", with("part", content(part, "")), out)
                    });
                }
                // A custom tool's input is a string inside the JSON, so it is known only at the end.
                Change::Grew(_) if field == "input" => {}
                Change::Grew(text) => self.send(&format!("{stream}.delta"), with("delta", json!(text)), out),
                Change::Closed => {
                    let item = self.item(answer, index, true);
                    let text = if block.is_call() { item[field].clone() } else { json!(block.text) };
                    if field == "input" {
                        self.send(&format!("{stream}.delta"), with("delta", text.clone()), out);
                    }
                    let mut done = with(field, text);
                    if field == "arguments" {
                        done["name"] = item["name"].clone();
                    }
                    self.send(&format!("{stream}.done"), done, out);
                    part.inspect(|part| {
                        self.send("content_part.done", with("part", content(part, &block.text)), out)
                    });
                    self.send("output_item.done", json!({ "output_index": index, "item": item }), out);
                }
            }
        }
    }

    fn keep_alive(&mut self, _: &Answer, out: &mut Frames) {
        self.send("in_progress", json!({ "response": self.response("in_progress") }), out);
    }

    fn end(&mut self, answer: &Answer, out: &mut Frames) {
        let response = self.whole(answer);
        self.send(response["status"].as_str().unwrap_or_default(), json!({ "response": response }), out);
    }

    fn fail(&mut self, error: &Error, out: &mut Frames) {
        let mut response = self.response("failed");
        let code = if error.kind.is_overflow() { "context_length_exceeded" } else { "server_error" };
        response["error"] = json!({ "code": code, "message": error.message });
        // OpenAI's own client raises an exception for an event with this field.
        let plain = error.body(Dialect::Responses)["error"].take();
        self.send("failed", json!({ "response": response, "error": plain }), out);
    }

    /// Codex shortens its history only when it hears of an overflow inside a stream.
    fn refuse_stream(&mut self, error: &Error) -> Option<Frames> {
        error.kind.is_overflow().then(|| {
            let mut out = Frames::default();
            self.send("created", json!({ "response": self.response("in_progress") }), &mut out);
            self.fail(error, &mut out);
            out
        })
    }
}

impl Responses {
    fn send(&mut self, kind: &str, mut event: Value, out: &mut Frames) {
        (event["type"], event["sequence_number"]) = (format!("response.{kind}").into(), self.events.into());
        self.events += 1;
        out.event(&event);
    }

    fn response(&self, status: &str) -> Value {
        let mut response = self.fixed.parse::<Value>().expect("it was written from JSON");
        (response["status"], response["output"], response["error"]) = (status.into(), json!([]), Value::Null);
        response
    }

    /// What the events of a block's text are called, the field that holds it, and the type of its part.
    fn text_of(&self, kind: &BlockKind) -> (&'static str, &'static str, Option<&'static str>) {
        match kind {
            BlockKind::Text => ("output_text", "text", Some("output_text")),
            BlockKind::Reasoning => ("reasoning_text", "text", Some("reasoning_text")),
            BlockKind::Call { name, .. } if self.tools.original(name).is_custom => {
                ("custom_tool_call_input", "input", None)
            }
            BlockKind::Call { .. } => ("function_call_arguments", "arguments", None),
        }
    }

    fn item(&self, answer: &Answer, index: usize, is_done: bool) -> Value {
        let choice = &answer.choices[0];
        let block = &choice.blocks[index];
        let text = if is_done { &block.text } else { "" };
        let parts =
            Value::from_iter(self.text_of(&block.kind).2.filter(|_| is_done).map(|part| content(part, text)));
        let mut item = match &block.kind {
            BlockKind::Text => json!({ "type": "message", "role": "assistant", "content": parts }),
            BlockKind::Reasoning => json!({ "type": "reasoning", "summary": [], "content": parts }),
            BlockKind::Call { id, name } => {
                let tool = self.tools.original(name);
                let mut call = if tool.is_custom {
                    json!({ "type": "custom_tool_call", "call_id": id, "name": tool.name, "input": custom_input(text) })
                } else {
                    json!({ "type": "function_call", "call_id": id, "name": tool.name, "arguments": text })
                };
                if let Some(namespace) = tool.namespace {
                    call["namespace"] = namespace.into();
                }
                call
            }
        };
        let is_cut = index + 1 == choice.blocks.len() && choice.ending() == Some(Ending::Length);
        item["status"] = match (is_done, is_cut) {
            (false, _) => "in_progress".into(),
            (true, true) => "incomplete".into(),
            (true, false) => "completed".into(),
        };
        item["id"] = item_id(answer, index).into();
        item
    }
}

/// A response's identity, and the fields that it repeats from its request.
fn fixed_fields(fields: &Fields, service: &Service) -> Result<String> {
    let own = json!({
        "id": format!("resp_{}", new_id()),
        "object": "response",
        "created_at": Timestamp::now().as_second(),
        "model": service.policy.name,
        "store": false,
    });
    let defaults =
        [("tools", json!([])), ("tool_choice", json!("auto")), ("parallel_tool_calls", json!(true))];
    let optional = ["max_output_tokens", "metadata", "reasoning", "temperature", "text", "top_p"];
    let defaults =
        defaults.iter().map(|(name, value)| (*name, value)).chain(optional.map(|name| (name, &Value::Null)));
    let repeated = defaults.map(|(name, default)| (name, fields.peek(name).unwrap_or(default)));
    let own = own.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value));
    let bounded =
        serde_json::to_string(&BTreeMap::from_iter(own.chain(repeated))).expect("the keys are strings");
    if bounded.len() > MAX_REPEATED_BYTES {
        return Err(Kind::BodyTooLarge.error(format!(
            "tools, metadata and the other fields that a response repeats come to over {MAX_REPEATED_BYTES} bytes"
        )));
    }
    let instructions = fields.peek("instructions").unwrap_or(&Value::Null);
    Ok(format!(r#"{{"instructions":{instructions},{}"#, &bounded[1..]))
}

fn item_id(answer: &Answer, index: usize) -> String {
    let prefix = match answer.choices[0].blocks[index].kind {
        BlockKind::Text => "msg",
        BlockKind::Reasoning => "rs",
        BlockKind::Call { .. } => "fc",
    };
    format!("{prefix}_{}_{index}", answer.id)
}

fn content(kind: &str, text: &str) -> Value {
    let mut part = json!({ "type": kind, "text": text });
    if kind == "output_text" {
        part["annotations"] = json!([]);
    }
    part
}
