//! What a template is told besides the messages.

use serde_json::{Map, Value as Json};

use super::{Tool, ToolChoice};
use crate::answer::ends_name;
use crate::{Error, Result};

/// What a template is told besides the messages.
#[derive(Clone, Debug)]
pub struct ChatOptions {
    /// Ends the prompt by opening the model's turn. On by default.
    pub add_generation_prompt: bool,
    /// The template's own switches, such as `enable_thinking`. They win over the fields below.
    pub variables: Map<String, Json>,
    /// The tools on offer.
    pub tools: Vec<Tool>,
    /// Whether the model has to call one. A grammar enforces that; the prompt stays the same.
    pub tool_choice: ToolChoice,
    /// Whether a grammar lets an answer have several calls. On by default.
    pub parallel_calls: bool,
    /// If the last message is the model's, the answer continues it.
    pub continue_last: bool,
    /// Turns reasoning on or off. By default the template decides.
    pub thinking: Option<bool>,
    /// How much to reason, such as `low` or `high`. `none` turns reasoning off, and any other on.
    pub effort: Option<String>,
}

impl Default for ChatOptions {
    fn default() -> Self {
        Self {
            add_generation_prompt: true,
            variables: Map::new(),
            tools: Vec::new(),
            tool_choice: ToolChoice::Auto,
            parallel_calls: true,
            continue_last: false,
            thinking: None,
            effort: None,
        }
    }
}

impl ChatOptions {
    pub(super) fn check(&self) -> Result<()> {
        let is_bad = |tool: &&Tool| tool.name.is_empty() || tool.name.contains(ends_name);
        let cause = match (self.tools.iter().find(is_bad), &self.tool_choice) {
            (Some(Tool { name, .. }), _) => {
                format!("the tool name {name:?} is empty, or has white space, a quote or a bracket")
            }
            (_, ToolChoice::Named(name)) if self.tools.iter().all(|tool| tool.name != *name) => {
                format!("tool_choice names {name:?}, which is not among the tools")
            }
            (_, ToolChoice::Required) if self.tools.is_empty() => {
                "tool_choice requires a call, but there are no tools".into()
            }
            _ => return Ok(()),
        };
        Err(Error::Options(cause))
    }

    pub(super) fn thinks(&self) -> Option<bool> {
        let switch = self.variables.get("enable_thinking").and_then(Json::as_bool);
        switch.or(self.thinking).or(self.effort.as_ref().map(|effort| effort != "none"))
    }

    /// The variables, and the switches of reasoning under each name that templates give them.
    pub(super) fn all_variables(&self) -> Map<String, Json> {
        // Templates with levels of effort know three, and cannot stop reasoning.
        let effort = match self.effort.as_deref() {
            _ if self.thinks() == Some(false) => Some("low"),
            Some("none" | "minimal") => Some("low"),
            Some("xhigh" | "max") => Some("high"),
            effort => effort,
        };
        let mut variables = Map::new();
        for name in ["enable_thinking", "thinking"] {
            variables.extend(self.thinks().map(|thinks| (name.into(), thinks.into())));
        }
        variables.extend(effort.map(|effort| ("reasoning_effort".into(), effort.into())));
        variables.extend(self.variables.clone());
        variables
    }
}
