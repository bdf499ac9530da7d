//! Turns a conversation into a prompt, with a chat template or without.

use clap::Args;
use kvern_base::log;
use kvern_engine::{Compiler, Constraint, Grammar, Parsing};
use kvern_models::Model;
use kvern_text::{
    ChatOptions, ChatPrompt, ChatTemplate, DecodeOptions, EncodeOptions, Message, Role, Tokenizer,
};

use crate::flags::TemplateFlags;
use crate::outcome::{Failure, Result};

#[derive(Args)]
pub struct FormatFlags {
    /// Continue the text, with no chat template [-no-cnv]
    #[arg(long, aliases = ["no-cnv", "no-conversation"])]
    raw: bool,
    #[command(flatten)]
    template: TemplateFlags,
}

impl FormatFlags {
    pub fn resolve<'m>(&self, model: &'m Model, grammar: Option<Grammar>) -> Result<Format<'m>> {
        let template = if self.raw { None } else { self.template.template(model)? };
        if template.is_none() && !self.raw {
            log::warn!("the model has no chat template, so it will continue the text");
        }
        let (options, constraints) = (self.template.options(), Compiler::new(model.tokenizer().clone()));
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
    constraints: Compiler,
    grammar: Option<Grammar>,
}

/// What the model reads, and how its answer is constrained and parsed.
pub struct Prompt {
    pub tokens: Vec<u32>,
    /// Where a template's generation prompt starts.
    pub settled: Option<usize>,
    pub constraint: Option<Constraint>,
    pub parsing: Option<Parsing>,
}

impl Format<'_> {
    /// Whether an answer is a turn of its own, and not the rest of the prompt.
    pub fn has_turns(&self) -> bool {
        self.template.is_some()
    }

    pub fn prompt(&self, messages: &[Message]) -> Result<Prompt> {
        let Self { tokenizer, options, constraints, grammar, .. } = self;
        let prompt = match &self.template {
            Some(template) => {
                let ChatPrompt { tokens, settled, format } = template.prompt(tokenizer, messages, options)?;
                Prompt {
                    tokens,
                    settled: Some(settled),
                    constraint: constraints.for_answer(&format, options, grammar.as_ref())?,
                    parsing: Some(Parsing::new(&format, options, tokenizer)),
                }
            }
            None => {
                let text = joined(messages);
                Prompt {
                    tokens: tokenizer.encode(&text, EncodeOptions { add_bos: true, parse_special: true }),
                    settled: None,
                    constraint: grammar.as_ref().map(|grammar| constraints.compile(grammar)).transpose()?,
                    parsing: None,
                }
            }
        };
        log::debug!("prompt: {:?}", tokenizer.decode(&prompt.tokens, DecodeOptions::WHOLE));
        log::debug!("tokens: {:?}", prompt.tokens);
        Ok(prompt)
    }
}

/// A conversation as one text, in which each answer continues the message before it.
fn joined(messages: &[Message]) -> String {
    let ending = |message: &Message| if message.role == Role::User { "" } else { "\n" };
    messages.iter().flat_map(|message| [&message.content, ending(message)]).collect()
}
