//! What a template is told besides the messages.

use std::borrow::Cow;

use serde_json::{Map, Value as Json};

use super::{Message, Tool, ToolChoice};
use crate::answer::ends_name;
use crate::{Error, Result};

/// About what a template writes around a message, a call or a tool.
const MARKUP_BYTES: usize = 24;

/// The variable that most templates take as their switch.
const THINKING: &str = "enable_thinking";
/// The variables that templates take as their level of effort.
pub(super) const EFFORTS: [&str; 2] = ["reasoning_effort", "reasoning_strength"];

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
    /// The most tokens of reasoning, after which it is closed for the model. 0 also turns it off.
    pub reasoning_budget: Option<usize>,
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
            reasoning_budget: None,
        }
    }
}

impl ChatOptions {
    /// About how much text the prompt for `messages` will have.
    pub fn prompt_bytes(&self, messages: &[Message]) -> usize {
        let texts = messages.iter().map(|message| message.content.len() + message.reasoning.len());
        let calls = messages.iter().flat_map(|message| &message.calls);
        let calls = calls.map(|call| call.id.len() + call.name.len() + call.arguments.len());
        let tool = |tool: &Tool| tool.name.len() + tool.description.len() + tool.parameters.to_string().len();
        let variables = self.variables.values().map(|value| value.to_string().len()).sum::<usize>();
        let parts = texts.chain(calls).chain(self.tools.iter().map(tool));
        parts.map(|bytes| bytes + MARKUP_BYTES).sum::<usize>() + variables
    }

    /// To a template, the string `"false"` is true. So a switch that is given as a word becomes a boolean,
    /// unless the template in `source` looks for such words.
    pub(super) fn with_switches_read(&self, source: &str) -> Result<Cow<'_, Self>> {
        let mut options = Cow::Borrowed(self);
        let seeks_word =
            ["'false'", "\"false\"", "'true'", "\"true\""].iter().any(|word| source.contains(word));
        for (name, value) in &self.variables {
            let switch = match value {
                Json::Bool(_) | Json::Null => continue,
                Json::String(word) => word
                    .to_ascii_lowercase()
                    .parse::<bool>()
                    .ok()
                    .filter(|_| name.contains("think") || !seeks_word),
                _ => {
                    value.as_u64().filter(|&number| number <= 1 && name == THINKING).map(|number| number == 1)
                }
            };
            match switch {
                Some(on) => options.to_mut().variables[name] = on.into(),
                None if name == THINKING => {
                    return Err(Error::Options(format!("{THINKING} must be true or false")));
                }
                None => {}
            }
        }
        Ok(options)
    }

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
        let switch = self.variables.get(THINKING).and_then(Json::as_bool);
        let has_no_budget = self.reasoning_budget == Some(0);
        switch
            .or(has_no_budget.then_some(false))
            .or(self.thinking)
            .or(self.effort.as_ref().map(|effort| effort != "none"))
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
        for name in [THINKING, "thinking"] {
            variables.extend(self.thinks().map(|thinks| (name.into(), thinks.into())));
        }
        for name in EFFORTS {
            variables.extend(effort.map(|effort| (name.into(), effort.into())));
        }
        variables.extend(self.variables.clone());
        variables
    }
}
