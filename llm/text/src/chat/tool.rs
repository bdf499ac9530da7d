//! Tools that a model is offered, and its calls to them.

use serde_json::Value as Json;

/// A function that the model may call.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tool {
    /// What calls name it by.
    pub name: String,
    /// What it does. May be empty.
    pub description: String,
    /// The JSON Schema of its arguments, or null if it takes none.
    pub parameters: Json,
    /// Whether a schema that cannot be enforced in full is an error.
    pub strict: bool,
}

/// Whether the model has to call a tool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ToolChoice {
    /// It decides.
    #[default]
    Auto,
    /// It sees the tools, but nothing that it writes is read as a call.
    None,
    /// It must call one.
    Required,
    /// It must call this one.
    Named(String),
}

/// A call that the model made in an earlier turn.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ToolCall {
    /// Ties the call to its result. It may have any shape.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// A JSON object as text, perhaps cut short.
    pub arguments: String,
}
