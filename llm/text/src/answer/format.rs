//! How a model lays out an answer, as data. The parser reads by it, and grammars are built from it.
//!
//! ```text
//! answer = [reasoning.open TEXT reasoning.close] [content TEXT] [calls]
//! calls  = first call {next call} close
//! call   = NAME after_name ARGUMENTS after_arguments
//! ```

use super::AnswerParser;
use crate::{Tokenizer, Tool};

/// The ways in which models write one piece of a format. An empty list means that nothing is written.
///
/// The first is the one to enforce. A `*` in a later one stands for a call's id, and an `@` after the name for that
/// name again. Any stretch of a spelling may be a control token, a user-defined token or plain text, as the
/// vocabulary has it.
pub type Spellings = &'static [&'static str];

/// How one answer will be written. The default is plain text.
#[derive(Clone, Debug, Default)]
pub struct AnswerFormat {
    /// The markers around reasoning, if the model has any.
    pub reasoning: Option<ReasoningFormat>,
    /// How calls are written: empty if there may be none. The prompt asks for the first.
    pub calls: Vec<CallFormat>,
    /// The tools that may be called. Their schemas give untyped arguments a type.
    pub tools: Vec<Tool>,
    /// Where the prompt leaves off.
    pub start: Start,
}

/// Where in an answer its prompt leaves off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Start {
    /// Before anything: reasoning may open.
    #[default]
    Fresh,
    /// Inside reasoning, which the model has to close.
    Reasoning,
    /// Just after reasoning has closed.
    AfterReasoning,
    /// Inside the content, which the model continues.
    Content,
}

/// The markers that set reasoning apart. White space around them belongs to neither side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReasoningFormat {
    /// Opens reasoning.
    pub open: &'static str,
    /// Closes it. Where content has a marker, this closes content too.
    pub close: &'static str,
    /// Opens content. Calls need no such marker before them.
    pub content: Spellings,
}

/// The text around the names and arguments of calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallFormat {
    /// What the log calls it.
    pub name: &'static str,
    /// Up to the first call's name. Unless it starts with `<` or `[` it could be ordinary text, so it
    /// then counts only ahead of all content, and with the name of a tool on offer.
    pub first: Spellings,
    /// From the end of one call up to the next one's name. Empty if an answer has one call at most.
    pub next: Spellings,
    /// From a name to its arguments.
    pub after_name: Spellings,
    /// The style of the arguments.
    pub arguments: ArgumentStyle,
    /// Ends each call.
    pub after_arguments: Spellings,
    /// Follows the last call.
    pub close: Spellings,
    /// What goes before and after the text that leads up to a call, for templates that leave it out.
    pub remark: [&'static str; 2],
}

/// How the arguments of a call are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArgumentStyle {
    /// A JSON object.
    Json,
    /// Each argument between tags. A string is written bare, and any other value as JSON.
    Tagged(Tags),
    /// A JSON object, except that keys are bare and strings lie unescaped between two of this marker.
    Quoted(&'static str),
    /// Python's keyword arguments, in parentheses. A value is written as Python or as JSON.
    Keywords,
}

/// The text around one argument's key and value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tags {
    /// Up to the key.
    pub before_key: &'static str,
    /// From the key to the value.
    pub before_value: &'static str,
    /// The same for a value that is no string. If it differs, it tells the value's type.
    pub before_json: &'static str,
    /// Ends the value.
    pub after_value: &'static str,
    /// Ends the call. It ends the last value too, if the model forgets the tag for that.
    pub closing: &'static str,
}

impl CallFormat {
    /// Whether one of [`Self::first`] has a marker, and so is no ordinary text.
    pub fn is_marked(opening: &str) -> bool {
        opening.starts_with(['<', '['])
    }

    /// Whether a colon and a number follow each name. The three together, with `functions.` first, are the call's id.
    pub fn is_numbered(&self) -> bool {
        self.after_name.first().is_some_and(|after| after.starts_with(':'))
    }
}

impl AnswerFormat {
    /// The control tokens whose spelling the parser must see: give them to
    /// [`Detokenizer::showing`](crate::Detokenizer::showing).
    pub fn markers(&self, tokenizer: &Tokenizer) -> Vec<u32> {
        let mut spellings = Vec::new();
        if let Some(reasoning) = self.reasoning {
            spellings.extend([&[reasoning.open, reasoning.close], reasoning.content].concat());
        }
        for call in &self.calls {
            spellings
                .extend([call.first, call.next, call.after_name, call.after_arguments, call.close].concat());
            match call.arguments {
                ArgumentStyle::Json | ArgumentStyle::Keywords => {}
                ArgumentStyle::Tagged(tags) => {
                    spellings.extend([
                        tags.before_key,
                        tags.before_value,
                        tags.before_json,
                        tags.after_value,
                    ]);
                }
                ArgumentStyle::Quoted(quote) => spellings.push(quote),
            }
        }
        let parts = spellings.iter().flat_map(|spelling| tokenizer.split_at_controls(spelling));
        let mut ids: Vec<u32> = parts.filter_map(|(_, id)| id).collect();
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    /// A parser at the start of the answer.
    pub fn parser(&self) -> AnswerParser {
        AnswerParser::new(self.clone())
    }
}
