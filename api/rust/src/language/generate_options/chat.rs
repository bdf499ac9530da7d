//! The options that only a conversation has: tools, reasoning and the template's variables.

use kvern_runtime::{Chat, ChatOptions};

use super::GenerateOptions;
use crate::language::grammar::json;
use crate::{Error, Message, Result, Tool, ToolChoice};

#[derive(Clone, Debug, Default)]
pub struct ChatSettings {
    tools: Vec<Tool>,
    tool_choice: ToolChoice,
    parallel_tool_calls: Option<bool>,
    thinking: Option<bool>,
    reasoning_effort: Option<String>,
    reasoning_budget: Option<usize>,
    continue_last_message: bool,
    template_variables: Option<String>,
}

impl ChatSettings {
    pub fn has_tools(&self) -> bool {
        !self.tools.is_empty()
    }
}

/// # Conversations
impl GenerateOptions {
    /// Offers the model a tool. It works with any chat template.
    pub fn tool(mut self, tool: Tool) -> Self {
        self.chat.tools.push(tool);
        self
    }

    /// Says whether the model has to call one.
    pub fn tool_choice(mut self, choice: ToolChoice) -> Self {
        self.chat.tool_choice = choice;
        self
    }

    /// Whether an answer may have several calls, as it may by default.
    pub fn parallel_tool_calls(mut self, on: bool) -> Self {
        self.chat.parallel_tool_calls = Some(on);
        self
    }

    /// Sets the chat template's `enable_thinking` switch.
    pub fn thinking(mut self, on: bool) -> Self {
        self.chat.thinking = Some(on);
        self
    }

    /// Says how much to reason, such as `low` or `high`. `none` turns reasoning off, and any other on.
    pub fn reasoning_effort(mut self, effort: impl Into<String>) -> Self {
        self.chat.reasoning_effort = Some(effort.into());
        self
    }

    /// Closes the model's reasoning after this many tokens, so that it answers.
    pub fn reasoning_budget(mut self, tokens: usize) -> Self {
        self.chat.reasoning_budget = Some(tokens);
        self
    }

    /// Has the answer go on from the last message, if that is the model's, and not start a new turn.
    pub fn continue_last_message(mut self, on: bool) -> Self {
        self.chat.continue_last_message = on;
        self
    }

    /// Gives the chat template the variables in a JSON object, as the server's `chat_template_kwargs` does.
    pub fn template_variables(mut self, object: impl Into<String>) -> Self {
        self.chat.template_variables = Some(object.into());
        self
    }

    pub(in crate::language) fn chat(&self, messages: &[Message]) -> Result<Chat> {
        let settings = &self.chat;
        let given = json(settings.template_variables.as_deref().unwrap_or("{}"), "template_variables")?;
        let serde_json::Value::Object(mut variables) = given else {
            return Err(Error::argument("template_variables is not an object"));
        };
        if let Some(on) = settings.thinking {
            variables.entry("enable_thinking").or_insert(on.into());
        }
        let options = ChatOptions {
            variables,
            tools: settings.tools.iter().map(Tool::for_runtime).collect::<Result<_>>()?,
            tool_choice: settings.tool_choice.for_runtime(),
            parallel_calls: settings.parallel_tool_calls.unwrap_or(true),
            continue_last: settings.continue_last_message,
            effort: settings.reasoning_effort.clone(),
            reasoning_budget: settings.reasoning_budget,
            ..ChatOptions::default()
        };
        Ok(Chat { messages: messages.iter().map(Message::for_runtime).collect(), options })
    }
}
