//! The turns of a conversation.

use super::{Image, ToolCall};

/// Who a message is from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Role {
    /// Instructions for the model.
    System,
    /// The person.
    User,
    /// The model.
    Assistant,
    /// A tool, with the result of a call.
    Tool,
}

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// Who it is from.
    pub role: Role,
    /// What it says.
    pub content: String,
    /// The pictures that it shows, before its content.
    pub images: Vec<Image>,
    /// What the model thought first. Most templates keep only what follows the user's last turn.
    pub reasoning: String,
    /// The calls with which the model ended its turn.
    pub tool_calls: Vec<ToolCall>,
    /// The call that a tool's message answers.
    pub tool_call_id: Option<String>,
}

impl Message {
    /// A message in any role.
    pub fn new(role: Role, content: impl Into<String>) -> Self {
        Self {
            role,
            content: content.into(),
            images: Vec::new(),
            reasoning: String::new(),
            tool_calls: Vec::new(),
            tool_call_id: None,
        }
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

    /// What a tool gave for the call that has this id.
    pub fn tool_result(call_id: impl Into<String>, content: impl Into<String>) -> Self {
        Self { tool_call_id: Some(call_id.into()), ..Self::new(Role::Tool, content) }
    }

    /// With one more picture. The model must [see](super::Model::sees).
    #[must_use]
    pub fn with_image(mut self, image: Image) -> Self {
        self.images.push(image);
        self
    }

    pub(super) fn for_runtime(&self) -> kvern_runtime::Message {
        kvern_runtime::Message {
            role: match self.role {
                Role::System => kvern_runtime::Role::System,
                Role::User => kvern_runtime::Role::User,
                Role::Assistant => kvern_runtime::Role::Assistant,
                Role::Tool => kvern_runtime::Role::Tool,
            },
            content: self.content.clone(),
            images: self.images.iter().map(|image| (0, image.0.clone())).collect(),
            reasoning: self.reasoning.clone(),
            calls: self.tool_calls.iter().map(ToolCall::for_runtime).collect(),
            call_id: self.tool_call_id.clone(),
        }
    }
}
