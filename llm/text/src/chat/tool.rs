//! Tools that a model is offered, and its calls to them.

use serde_json::{Value as Json, json};

/// A function that the model may call.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tool {
    /// What calls name it by.
    pub name: String,
    /// What it does. May be empty.
    pub description: String,
    /// The JSON Schema of its arguments, or null if it takes none.
    pub parameters: Json,
    /// Whether a call that breaks the schema is an error, as is a schema that can be neither enforced nor validated.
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

impl Tool {
    /// The tool as templates read it, with every field that they count on.
    pub(super) fn definition(&self) -> Json {
        let mut parameters = self.parameters.as_object().cloned().unwrap_or_default();
        parameters.entry("type").or_insert("object".into());
        parameters.entry("properties").or_insert(json!({}));
        json!({ "name": self.name, "description": self.description, "parameters": parameters })
    }

    /// gpt-oss's template fails on the default of a choice unless that is a string.
    pub(super) fn with_defaults_as_text(&self) -> Self {
        let mut tool = self.clone();
        let properties = tool.parameters.get_mut("properties").and_then(Json::as_object_mut);
        for schema in properties.into_iter().flat_map(|properties| properties.values_mut()) {
            let is_choice = schema.get("enum").or(schema.get("oneOf")).is_some();
            if let Some(default) = schema.get_mut("default").filter(|value| is_choice && !value.is_string()) {
                *default = default.to_string().into();
            }
        }
        tool
    }
}

impl ToolCall {
    /// The arguments as templates read them. Text that is no JSON object is kept as the one argument.
    pub(super) fn object(&self) -> Json {
        let parsed = match serde_json::from_str(&self.arguments) {
            // Some clients encode the arguments twice.
            Ok(Json::String(inner)) => serde_json::from_str(&inner),
            parsed => parsed,
        };
        match parsed {
            Ok(object @ Json::Object(_)) => object,
            _ if matches!(self.arguments.trim(), "" | "null") => json!({}),
            _ => json!({ "invalid_json": self.arguments }),
        }
    }
}
