//! The flags that choose a chat template and set its switches.

use std::path::PathBuf;

use clap::Args;
use kvern_runtime::{Builder, ChatOptions};
use serde_json::{Map, Value};

use super::values::{Limit, limit};
use crate::input;
use crate::outcome::{Failure, Result};

#[derive(Args)]
pub struct TemplateFlags {
    /// A Jinja template to use in place of the model's
    #[arg(long, value_name = "FILE")]
    chat_template_file: Option<PathBuf>,
    /// Variables for the template, as a JSON object
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Map<_, _>>(text))]
    chat_template_kwargs: Option<Map<String, Value>>,
    /// Set the template's thinking switch: on, off or auto [-rea]
    #[arg(long, alias = "rea", value_name = "MODE", value_parser = ["on", "off", "auto"])]
    #[arg(hide_possible_values = true)]
    reasoning: Option<String>,
    /// The most tokens of reasoning; 0 turns it off, and -1 is no limit
    #[arg(long, value_name = "N", value_parser = limit, hide = true)]
    reasoning_budget: Option<Limit>,
}

impl TemplateFlags {
    /// Gives `builder` the template in any file that was named, and returns whether it then has one.
    pub fn apply(&self, builder: &mut Builder) -> Result<bool> {
        if let Some(path) = &self.chat_template_file {
            let compiled = builder.set_chat_template(&input::read_file(path)?);
            compiled.map_err(|error| Failure::Failed(format!("{}: {error}", path.display())))?;
        }
        Ok(builder.has_chat_template()?)
    }

    pub fn options(&self) -> ChatOptions {
        let thinking = self.reasoning.as_deref().filter(|&mode| mode != "auto").map(|mode| mode == "on");
        let reasoning_budget = self.reasoning_budget.and_then(|Limit(tokens)| tokens);
        let variables = self.chat_template_kwargs.clone().unwrap_or_default();
        ChatOptions { variables, thinking, reasoning_budget, ..ChatOptions::default() }
    }
}
