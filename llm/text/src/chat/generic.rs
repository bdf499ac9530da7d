//! Tools for a template that knows none. They are described in the instructions, calls are written into
//! the model's turns as [`CallFormat::HERMES`](crate::CallFormat::HERMES) has them, and results into the user's.

use serde_json::Value as Json;

use super::exchange::Exchange;
use super::{Message, Tool};

const BEFORE_TOOLS: &str =
    "You can call these tools. Each line gives one, with the JSON Schema of its arguments.";
const AFTER_TOOLS: &str = r#"To call a tool, write the following, once for each call, and end your turn:

<tool_call>
{"name": "the tool's name", "arguments": {"a parameter's name": "its value"}}
</tool_call>

Each result comes back in <tool_response> tags. If you need no tool, answer as usual."#;

pub fn instructions(tools: &[Tool]) -> Message {
    let lines: Vec<String> = tools.iter().map(|tool| tool.definition().to_string()).collect();
    Message::system([BEFORE_TOOLS, &lines.join("\n"), AFTER_TOOLS].join("\n\n"))
}

pub fn into_messages(Exchange { mut message, results }: Exchange) -> Vec<Message> {
    for call in std::mem::take(&mut message.calls) {
        // Templates drop all that comes before this tag in the model's turn.
        let arguments = call.object().to_string().replace("</think>", r"<\/think>");
        let name = Json::from(call.name);
        message.content += if message.content.is_empty() { "" } else { "\n" };
        message.content +=
            &format!("<tool_call>\n{{\"name\": {name}, \"arguments\": {arguments}}}\n</tool_call>");
    }
    let mut reply: Option<Message> = None;
    for result in results.iter().flatten() {
        let reply = reply.get_or_insert_with(|| Message::user(""));
        reply.content += if reply.content.is_empty() { "<tool_response>\n" } else { "\n<tool_response>\n" };
        reply.add_content(result);
        reply.content += "\n</tool_response>";
    }
    [message].into_iter().chain(reply).collect()
}
