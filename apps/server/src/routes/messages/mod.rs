//! Anthropic's messages.

mod request;

use kvern_runtime::Chat;
use serde_json::{Map, Value, json};

use crate::answer::{Answer, BlockKind, Change, Delta, Ending, Usage};
use crate::controls::{Controls, response_format};
use crate::error::Dialect;
use crate::fields::Fields;
use crate::models::Lease;
use crate::reply::{Frames, Protocol};
use crate::service::Service;
use crate::{Error, Result};

/// Clients drop a thinking block that has no signature. Nothing checks this one.
const SIGNATURE: &str = "unsigned";

pub struct Messages;

pub fn count_tokens(fields: &mut Fields, service: &Service) -> Result<Value> {
    let (_, chat) = read(fields, service)?;
    Ok(json!({ "input_tokens": service.runtime().tokenize_chat(&chat)?.len() }))
}

fn read(fields: &mut Fields, service: &Service) -> Result<(Controls, Chat)> {
    let mut controls = Controls::read(fields, service)?;
    let mut output = fields.object("output_config")?;
    let chat = request::conversation(fields, output.take("effort"), service)?;
    controls.constrain(response_format(output.object("format")?)?)?;
    controls.constrain(response_format(fields.object("output_format")?)?)?;
    fields.skip(&["cache_control"]);
    Ok((controls, chat))
}

impl Protocol for Messages {
    fn read(fields: &mut Fields, service: &Lease) -> Result<(Controls, Self)> {
        let (controls, chat) = read(fields, service)?;
        Ok((controls.with_input(chat), Self))
    }

    fn whole(&mut self, answer: &Answer) -> Value {
        let choice = &answer.choices[0];
        let Usage { prompt, cached, generated } = answer.usage();
        let reason = choice.ending().map(|ending| match ending {
            Ending::Done => "end_turn",
            Ending::Calls => "tool_use",
            Ending::StopString => "stop_sequence",
            Ending::Length => "max_tokens",
        });
        json!({
            "id": format!("msg_{}", answer.id),
            "type": "message",
            "role": "assistant",
            "model": answer.model(),
            "content": Value::from_iter(choice.blocks.iter().map(|each| block(&each.kind, &each.text))),
            "stop_reason": reason,
            "stop_sequence": choice.stop,
            "usage": {
                "input_tokens": prompt - cached,
                "cache_creation_input_tokens": 0,
                "cache_read_input_tokens": cached,
                "output_tokens": generated,
            },
        })
    }

    fn begin(&mut self, answer: &Answer, out: &mut Frames) {
        out.event(&json!({ "type": "message_start", "message": self.whole(answer) }));
    }

    fn update(&mut self, answer: &Answer, delta: &Delta, out: &mut Frames) {
        for (index, change) in &delta.changes {
            let kind = &answer.choices[0].blocks[*index].kind;
            let event =
                |delta: Value| json!({ "type": "content_block_delta", "index": index, "delta": delta });
            match change {
                Change::Opened => {
                    out.event(&json!({ "type": "content_block_start", "index": index, "content_block": block(kind, "") }));
                }
                Change::Grew(text) => out.event(&event(match kind {
                    BlockKind::Text => json!({ "type": "text_delta", "text": text }),
                    BlockKind::Reasoning => json!({ "type": "thinking_delta", "thinking": text }),
                    BlockKind::Call { .. } => json!({ "type": "input_json_delta", "partial_json": text }),
                })),
                Change::Closed => {
                    if *kind == BlockKind::Reasoning {
                        out.event(&event(json!({ "type": "signature_delta", "signature": SIGNATURE })));
                    }
                    out.event(&json!({ "type": "content_block_stop", "index": index }));
                }
            }
        }
    }

    fn keep_alive(&mut self, _: &Answer, out: &mut Frames) {
        out.event(&json!({ "type": "ping" }));
    }

    fn end(&mut self, answer: &Answer, out: &mut Frames) {
        let message = self.whole(answer);
        let delta =
            json!({ "stop_reason": message["stop_reason"], "stop_sequence": message["stop_sequence"] });
        out.event(&json!({ "type": "message_delta", "delta": delta, "usage": message["usage"] }));
        out.event(&json!({ "type": "message_stop" }));
    }

    fn fail(&mut self, error: &Error, out: &mut Frames) {
        out.event(&error.body(Dialect::Anthropic));
    }
}

fn block(kind: &BlockKind, text: &str) -> Value {
    match kind {
        BlockKind::Text => json!({ "type": "text", "text": text }),
        BlockKind::Reasoning => {
            json!({ "type": "thinking", "thinking": text, "signature": if text.is_empty() { "" } else { SIGNATURE } })
        }
        // The input of a call that was cut short is empty, and the stop reason says why.
        BlockKind::Call { id, name } => {
            let input: Map<_, _> = serde_json::from_str(text).unwrap_or_default();
            json!({ "type": "tool_use", "id": id, "name": name, "input": input })
        }
    }
}
