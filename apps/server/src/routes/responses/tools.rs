//! The Responses protocol's kinds of tool, as the plain functions that templates know.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::Result;
use crate::content::append;
use crate::conversation::{Conversation, tool_name};
use crate::fields::{Fields, ignore};

/// The one parameter of the function that stands for a custom tool.
const INPUT: &str = "input";

/// A tool as the client knows it.
#[derive(Clone, Default)]
pub struct Original {
    pub name: String,
    pub namespace: Option<String>,
    /// Whether it takes free text, and not JSON.
    pub is_custom: bool,
}

/// The tools, by the names that the model sees.
#[derive(Default)]
pub struct Tools(HashMap<String, Original>);

impl Tools {
    pub fn offer(
        &mut self,
        conversation: &mut Conversation,
        mut tool: Fields,
        namespace: Option<&str>,
    ) -> Result<()> {
        let kind: String = tool.require("type")?;
        match kind.as_str() {
            "function" | "custom" => {}
            "namespace" if namespace.is_none() => {
                let name = tool_name(&mut tool)?;
                return tool
                    .objects("tools")?
                    .into_iter()
                    .try_for_each(|tool| self.offer(conversation, tool, Some(&name)));
            }
            hosted => {
                ignore("the hosted tool", hosted);
                return Ok(());
            }
        }
        let (offered, is_custom) = (conversation.offer(&mut tool, "parameters")?, kind == "custom");
        if is_custom {
            let properties = json!({ INPUT: { "type": "string" } });
            offered.parameters = json!({ "type": "object", "properties": properties, "required": [INPUT], "additionalProperties": false });
            if let Some(grammar) = tool.object("format")?.get::<String>("definition")? {
                ignore("the grammar, which the model is shown but not held to, of the tool", &offered.name);
                append(
                    &mut offered.description,
                    &format!("The {INPUT} must follow this grammar:\n{grammar}"),
                );
            }
        }
        let name = std::mem::take(&mut offered.name);
        offered.name = qualified(namespace, &name);
        self.0.insert(
            offered.name.clone(),
            Original { name, namespace: namespace.map(String::from), is_custom },
        );
        Ok(())
    }

    pub fn original(&self, name: &str) -> Original {
        self.0.get(name).cloned().unwrap_or_else(|| Original { name: name.into(), ..Original::default() })
    }
}

pub fn qualified(namespace: Option<&str>, name: &str) -> String {
    namespace.map_or(name.into(), |namespace| format!("{}__{name}", namespace.trim_end_matches('_')))
}

pub fn custom_arguments(input: String) -> Value {
    json!({ INPUT: input })
}

/// The text of a call to a custom tool. One that was cut short stays as it was written.
pub fn custom_input(arguments: &str) -> String {
    let parsed: Value = serde_json::from_str(arguments).unwrap_or_default();
    parsed[INPUT].as_str().unwrap_or(arguments).into()
}
