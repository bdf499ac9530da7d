//! Reads the input items and tools of a response.

use kvern_runtime::{Chat, Role};
use serde_json::Value;

use super::tools::{Tools, custom_arguments, qualified};
use crate::Result;
use crate::content::{Content, append};
use crate::conversation::{Conversation, role};
use crate::fields::{Fields, ignore};
use crate::service::Service;

pub fn conversation(fields: &mut Fields, service: &Service) -> Result<(Chat, Tools)> {
    if let Some(field) = fields.take_any(&["previous_response_id", "conversation", "prompt"]) {
        return Err(field.error("is not supported, as this server stores nothing; send the whole input"));
    }
    let (mut conversation, mut tools) = (Conversation::start(fields, service)?, Tools::default());
    let instructions = Content::read(fields.take("instructions"), None)?;
    if !instructions.text.is_empty() {
        conversation.push(Role::System, instructions);
    }
    let (mut offered, mut effort) = (fields.objects("tools")?, fields.object("reasoning")?.take("effort"));
    match fields.need("input")? {
        input if input.value.is_string() => _ = conversation.read_turn(Role::User, Some(input))?,
        input => {
            for mut item in input.objects()? {
                // Codex sends settings as items, when it takes the model for one of OpenAI's.
                match item.get::<String>("type")?.as_deref().unwrap_or("message") {
                    "additional_tools" => offered.extend(item.objects("tools")?),
                    "configuration_update" => {
                        item.refuse("text", Value::Null)?;
                        item.refuse("tools", Value::Null)?;
                        effort = item.object("reasoning")?.take("effort").or(effort);
                    }
                    kind => add_item(&mut conversation, kind, item)?,
                }
            }
        }
    }
    for tool in offered {
        tools.offer(&mut conversation, tool, None)?;
    }
    conversation.read_tool_choice(fields.take("tool_choice"))?;
    conversation.read_effort(effort)?;
    Ok((conversation.finish("input")?, tools))
}

/// The model's reasoning, text and calls come as items of their own, and join into one turn.
fn add_item(conversation: &mut Conversation, kind: &str, mut item: Fields) -> Result<()> {
    match kind {
        "message" => match (role(&mut item)?, Some(item.need("content")?)) {
            (Role::Assistant, content) => {
                append(&mut conversation.answer().content, &Content::read_text(content)?)
            }
            (role, content) => _ = conversation.read_turn(role, content)?,
        },
        "agent_message" => _ = conversation.read_turn(Role::User, item.take("content"))?,
        "reasoning" => {
            let whole = Content::read_text(item.take("content"))?;
            let text = if whole.is_empty() { Content::read_text(item.take("summary"))? } else { whole };
            if !text.is_empty() {
                append(&mut conversation.answer().reasoning, &text);
            }
        }
        "function_call" | "custom_tool_call" => {
            let name =
                qualified(item.get::<String>("namespace")?.as_deref(), &item.require::<String>("name")?);
            let arguments = if kind == "function_call" {
                item.get("arguments")?
            } else {
                Some(custom_arguments(item.require("input")?))
            };
            conversation.push_call(item.require("call_id")?, name, arguments);
        }
        "function_call_output" | "custom_tool_call_output" => {
            conversation.read_turn(Role::Tool, item.take("output"))?.call_id = item.get("call_id")?;
        }
        hosted if hosted.ends_with("_call") || hosted.ends_with("_output") => {
            ignore("items of the type", hosted)
        }
        _ => return Err(item.invalid("type", "message, reasoning, a call or its output")),
    }
    Ok(())
}
