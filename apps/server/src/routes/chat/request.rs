//! Reads the messages and tools of a chat completion.

use kvern_runtime::{Chat, Role};
use serde_json::json;

use crate::Result;
use crate::conversation::{Conversation, role};
use crate::fields::Fields;
use crate::service::Service;

pub fn conversation(fields: &mut Fields, service: &Service) -> Result<Chat> {
    let mut conversation = Conversation::start(fields, service)?;
    for message in fields.need("messages")?.objects()? {
        add_message(&mut conversation, message)?;
    }
    conversation.offer_functions(fields)?;
    fields.refuse("functions", json!([]))?;
    conversation.read_tool_choice(fields.take("tool_choice"))?;
    conversation.read_effort(fields.take("reasoning_effort"))?;
    if fields.get("continue_final_message")?.unwrap_or(true) {
        conversation.continue_last();
    }
    conversation.options.add_generation_prompt = fields.get("add_generation_prompt")?.unwrap_or(true);
    conversation.finish("messages")
}

fn add_message(conversation: &mut Conversation, mut fields: Fields) -> Result<()> {
    let role = role(&mut fields)?;
    let content = if matches!(role, Role::Assistant | Role::Tool) {
        fields.take_any(&["content", "refusal"])
    } else {
        Some(fields.need("content")?)
    };
    let message = conversation.read_turn(role, content)?;
    message.call_id = fields.get("tool_call_id")?;
    if role != Role::Assistant {
        return Ok(());
    }
    if let Some(reasoning) = fields.take_any(&["reasoning_content", "reasoning"]) {
        message.reasoning = reasoning.parse()?;
    }
    for mut call in fields.objects("tool_calls")? {
        let mut function = call.need("function")?.object()?;
        conversation.push_call(
            call.get_or_default("id")?,
            function.require("name")?,
            function.get("arguments")?,
        );
    }
    Ok(())
}
