//! Turns a conversation into a prompt, with a chat template or without.

use std::path::PathBuf;

use clap::Args;
use kvern_base::log;
use kvern_engine::{Constraint, Constraints, Grammar};
use kvern_models::Model;
use kvern_text::{ChatOptions, ChatTemplate, DecodeOptions, EncodeOptions, Message, Role, Tokenizer};
use serde_json::{Map, Value};

use crate::input;
use crate::outcome::{Failure, Result};

#[derive(Args)]
pub struct FormatFlags {
    /// Continue the text, with no chat template [-no-cnv]
    #[arg(long, aliases = ["no-cnv", "no-conversation"])]
    raw: bool,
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
    /// 0 turns that switch off; -1 leaves it
    #[arg(long, value_name = "N", value_parser = ["0", "-1"], hide_possible_values = true)]
    reasoning_budget: Option<String>,
}

impl FormatFlags {
    pub fn resolve<'m>(&self, model: &'m Model, grammar: Option<Grammar>) -> Result<Format<'m>> {
        let template = match &self.chat_template_file {
            _ if self.raw => None,
            Some(path) => Some(
                ChatTemplate::new(&input::read_file(path)?)
                    .map_err(|error| Failure::Failed(format!("{}: {error}", path.display())))?,
            ),
            None => model.chat_template()?,
        };
        if template.is_none() && !self.raw {
            log::warn!("the model has no chat template, so it will continue the text");
        }
        let mut variables = self.chat_template_kwargs.clone().unwrap_or_default();
        let thinks = match (self.reasoning.as_deref(), self.reasoning_budget.as_deref()) {
            (Some("off"), _) | (_, Some("0")) => Some(false),
            (Some("on"), _) => Some(true),
            _ => None,
        };
        variables.extend(thinks.map(|thinks| ("enable_thinking".into(), thinks.into())));
        let options = ChatOptions { variables, ..ChatOptions::default() };
        let constraints = Constraints::new(model);
        // A faulty grammar is refused before the weights are loaded or a chat begins.
        let checked = grammar.iter().try_for_each(|grammar| constraints.compile(grammar).map(drop));
        checked.map_err(|error| Failure::Usage(error.to_string()))?;
        Ok(Format { tokenizer: model.tokenizer(), template, options, constraints, grammar })
    }
}

pub struct Format<'m> {
    tokenizer: &'m Tokenizer,
    template: Option<ChatTemplate>,
    options: ChatOptions,
    constraints: Constraints<'m>,
    grammar: Option<Grammar>,
}

/// What the model reads, and what its answer is held to.
pub struct Prompt {
    pub tokens: Vec<u32>,
    pub constraint: Option<Constraint>,
}

impl Format<'_> {
    /// Whether an answer is a turn of its own, and not the rest of the prompt.
    pub fn has_turns(&self) -> bool {
        self.template.is_some()
    }

    pub fn prompt(&self, messages: &[Message]) -> Result<Prompt> {
        let Self { tokenizer, options, constraints, grammar, .. } = self;
        let (tokens, constraint) = match &self.template {
            Some(template) => {
                let prompt = template.prompt(tokenizer, messages, options)?;
                (prompt.tokens, constraints.for_answer(&prompt.format, options, grammar.as_ref())?)
            }
            None => (
                tokenizer.encode(&joined(messages), EncodeOptions { add_bos: true, parse_special: true }),
                grammar.as_ref().map(|grammar| constraints.compile(grammar)).transpose()?,
            ),
        };
        let whole = DecodeOptions { show_control: true, starts_text: true };
        log::debug!("prompt: {:?}", tokenizer.decode(&tokens, whole));
        log::debug!("tokens: {tokens:?}");
        Ok(Prompt { tokens, constraint })
    }
}

/// A conversation as one text, in which each answer continues the message before it.
fn joined(messages: &[Message]) -> String {
    let ending = |message: &Message| if message.role == Role::User { "" } else { "\n" };
    messages.iter().flat_map(|message| [&message.content, ending(message)]).collect()
}
