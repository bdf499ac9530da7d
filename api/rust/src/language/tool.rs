//! Functions that a model may call, and its calls.

use super::grammar::json;
use crate::Result;

/// A function that the model may call. kvern never runs it: it hands you the [`ToolCall`].
///
/// ```
/// let schema = r#"{"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}"#;
/// let weather = kvern::Tool::new("weather", "Gives today's weather in a city.", schema);
/// let options = kvern::GenerateOptions::new().tool(weather);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Tool {
    name: String,
    description: String,
    parameters: String,
    strict: bool,
}

impl Tool {
    /// `parameters` is the JSON Schema of its arguments, which are an object.
    pub fn new(
        name: impl Into<String>,
        description: impl Into<String>,
        parameters: impl Into<String>,
    ) -> Self {
        Self {
            name: name.into(),
            description: description.into(),
            parameters: parameters.into(),
            strict: false,
        }
    }

    /// Makes it an error for a call to break any part of the schema. Otherwise calls keep to what a grammar can enforce.
    pub fn strict(self, strict: bool) -> Self {
        Self { strict, ..self }
    }

    pub(super) fn for_runtime(&self) -> Result<kvern_runtime::Tool> {
        let Self { name, description, parameters, strict } = self.clone();
        let parameters = json(&parameters, &format!("the schema of the tool {name:?}"))?;
        Ok(kvern_runtime::Tool { name, description, parameters, strict })
    }
}

/// Whether the model has to call a tool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ToolChoice {
    /// It decides.
    #[default]
    Auto,
    /// It sees the tools, but answers with text.
    None,
    /// It must call one.
    Required,
    /// It must call the one that has this name.
    Named(String),
}

impl ToolChoice {
    pub(super) fn for_runtime(&self) -> kvern_runtime::ToolChoice {
        match self {
            Self::Auto => kvern_runtime::ToolChoice::Auto,
            Self::None => kvern_runtime::ToolChoice::None,
            Self::Required => kvern_runtime::ToolChoice::Required,
            Self::Named(name) => kvern_runtime::ToolChoice::Named(name.clone()),
        }
    }
}

/// A model's call of a tool.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolCall {
    /// Ties the call to its [result](super::Message::tool_result).
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// A JSON object, which is incomplete if the answer was cut short.
    pub arguments: String,
}

impl ToolCall {
    /// A call for a conversation that you have stored.
    pub fn new(id: impl Into<String>, name: impl Into<String>, arguments: impl Into<String>) -> Self {
        Self { id: id.into(), name: name.into(), arguments: arguments.into() }
    }

    pub(super) fn for_runtime(&self) -> kvern_runtime::ToolCall {
        let Self { id, name, arguments } = self.clone();
        kvern_runtime::ToolCall { id, name, arguments }
    }
}
