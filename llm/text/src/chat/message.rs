//! The turns of a conversation.

use serde::Serialize;

use super::ToolCall;

/// Who a message is from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Instructions for the model.
    System,
    /// OpenAI's newer name for [`Role::System`].
    Developer,
    /// The person.
    User,
    /// The model.
    Assistant,
    /// A tool, with the result of a call.
    Tool,
}

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Message {
    /// Who it is from.
    pub role: Role,
    /// What it says.
    pub content: String,
    /// What the model thought first.
    #[serde(skip)]
    pub reasoning: String,
    /// The calls with which the model ended its turn.
    #[serde(skip)]
    pub calls: Vec<ToolCall>,
    /// The call that a tool's message answers.
    #[serde(skip)]
    pub call_id: Option<String>,
}

impl Message {
    /// A message in any role.
    pub fn new(role: Role, content: impl Into<String>) -> Self {
        Self { role, content: content.into(), reasoning: String::new(), calls: Vec::new(), call_id: None }
    }

    /// Instructions for the model.
    pub fn system(content: impl Into<String>) -> Self {
        Self::new(Role::System, content)
    }

    /// A turn of the person's.
    pub fn user(content: impl Into<String>) -> Self {
        Self::new(Role::User, content)
    }

    /// A turn of the model's.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self::new(Role::Assistant, content)
    }

    /// Makes one turn of two.
    pub(super) fn append(&mut self, next: &Self) {
        for (text, more) in [(&mut self.content, &next.content), (&mut self.reasoning, &next.reasoning)] {
            text.extend([if text.is_empty() || more.is_empty() { "" } else { "\n\n" }, more]);
        }
        self.calls.extend_from_slice(&next.calls);
    }
}
