//! Reads the instructions, messages and tools of Anthropic's protocol.

use kvern_runtime::{Chat, Role};

use crate::Result;
use crate::content::{Content, append};
use crate::conversation::{Conversation, role};
use crate::fields::{Field, Fields, ignore};
use crate::service::Service;

/// Claude Code puts a block with this start first, and changes it with every request.
const BILLING_HEADER: &str = "x-anthropic-billing-header:";

pub fn conversation(fields: &mut Fields, effort: Option<Field>, service: &Service) -> Result<Chat> {
    let mut conversation = Conversation::start(fields, service)?;
    let system = Content::read(fields.take("system").map(without_billing_header), None)?;
    if !system.text.is_empty() {
        conversation.push(Role::System, system);
    }
    for message in fields.need("messages")?.objects()? {
        add_message(&mut conversation, message)?;
    }
    for mut tool in fields.objects("tools")? {
        match tool.get::<String>("type")?.as_deref() {
            None | Some("custom") => _ = conversation.offer(&mut tool, "input_schema")?,
            Some(hosted) => ignore("the hosted tool", hosted),
        }
    }
    conversation.read_tool_choice(fields.take("tool_choice"))?;

    let mut thinking = fields.object("thinking")?;
    conversation.read_budget(thinking.take("budget_tokens"))?;
    let options = &mut conversation.options;
    options.thinking = Some(match thinking.get::<String>("type")?.as_deref() {
        Some("enabled" | "adaptive") => true,
        Some("disabled") => false,
        None => options.thinking.unwrap_or(false),
        Some(_) => return Err(thinking.invalid("type", "enabled, adaptive or disabled")),
    });
    conversation.read_effort(effort)?;
    conversation.continue_last();
    conversation.finish("messages")
}

fn without_billing_header(mut system: Field) -> Field {
    if system.value[0]["text"].as_str().is_some_and(|text| text.starts_with(BILLING_HEADER)) {
        system.value[0]["text"] = "".into();
    }
    system
}

/// One message may hold several tools' results, each of which becomes a message, and then its own text.
fn add_message(conversation: &mut Conversation, mut message: Fields) -> Result<()> {
    let (role, field) = (role(&mut message)?, message.need("content")?);
    if !field.value.is_array() {
        conversation.read_turn(role, Some(field))?;
        return Ok(());
    }
    let (mut content, mut reasoning, mut calls) = (Content::default(), String::new(), Vec::new());
    let before = conversation.messages.len();
    for mut block in field.objects()? {
        match block.require::<String>("type")?.as_str() {
            "thinking" => append(&mut reasoning, &block.require::<String>("thinking")?),
            "tool_use" => calls.push((block.require("id")?, block.require("name")?, block.get("input")?)),
            "tool_result" => {
                let mut result = Content::read(block.take("content"), conversation.pictures(Role::Tool))?;
                if block.get_or_default("is_error")? {
                    result.prepend("Error: ");
                }
                conversation.push(Role::Tool, result).call_id = Some(block.require("tool_use_id")?);
            }
            kind if kind == "redacted_thinking"
                || kind.ends_with("_tool_use")
                || kind.ends_with("_tool_result") =>
            {
                ignore("blocks of the type", kind);
            }
            kind => content.add(kind, block, conversation.pictures(role))?,
        }
    }
    if !content.is_empty() || conversation.messages.len() == before {
        conversation.push(role, content).reasoning = reasoning;
    }
    calls.into_iter().for_each(|(id, name, input)| conversation.push_call(id, name, input));
    Ok(())
}
