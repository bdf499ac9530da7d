//! The flags that choose a chat template and set its switches.

use std::path::PathBuf;

use clap::Args;
use itertools::Itertools;
use kvern_runtime::{Builder, ChatOptions};
use serde_json::{Map, Value};

use super::values::{Limit, limit};
use crate::input;
use crate::outcome::{Failure, Result};

#[derive(Args)]
pub struct TemplateFlags {
    /// A format such as llama3, or Jinja, in place of the model's
    #[arg(long, value_name = "NAME", value_parser = template_source, overrides_with = "chat_template_file")]
    chat_template: Option<String>,
    /// A file that holds such a template
    #[arg(long, value_name = "FILE", hide = true)]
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
    /// Gives `builder` any template that was named, and returns whether it then has one.
    pub fn apply(&self, builder: &mut Builder) -> Result<bool> {
        if let Some(source) = &self.chat_template {
            builder
                .set_chat_template(source)
                .map_err(|error| Failure::Usage(format!("--chat-template: {error}")))?;
        }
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

fn template_source(text: &str) -> std::result::Result<String, String> {
    let is_jinja = text.contains("{{") || text.contains("{%");
    let source = if is_jinja { Some(text.into()) } else { Builder::named_template(text) };
    source.ok_or_else(|| {
        format!("expected a Jinja template, or one of {}", Builder::template_names().sorted().join(", "))
    })
}
