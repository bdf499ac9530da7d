//! What a template is told besides the messages.

use serde_json::{Map, Value as Json};

use super::{Tool, ToolChoice};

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
