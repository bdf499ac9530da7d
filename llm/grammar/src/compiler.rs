//! From a grammar, or the format of a chat's answer, to a constraint.

use std::collections::HashSet;
use std::mem::take;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use kvern_base::log;
use kvern_text::{AnswerFormat, ChatOptions, Start, Tokenizer};

use crate::answer::Answer;
use crate::arguments::{Arguments, Detail};
use crate::lark::Lark;
use crate::stack::on_deep_stack;
use crate::trigger::Watch;
use crate::vocabulary::Vocabulary;
use crate::{Constraint, Error, Grammar, Refusable, Trigger, schema};

/// The most warnings that are remembered, so as not to repeat them.
const MAX_WARNINGS: usize = 1000;

/// Compiles grammars for one vocabulary. Its tables are built on first use.
pub struct Compiler {
    tokenizer: Arc<Tokenizer>,
    vocabulary: OnceLock<Refusable<Arc<Vocabulary>>>,
    /// An agent sends the same tools with every request.
    warned: Mutex<HashSet<String>>,
}

impl Compiler {
    /// A compiler for the vocabulary of `tokenizer`.
    pub fn new(tokenizer: Arc<Tokenizer>) -> Self {
        Self { tokenizer, vocabulary: OnceLock::new(), warned: Mutex::default() }
    }

    /// Holds a whole text to `grammar`. The text continues its prompt, so a space at its start counts.
    pub fn compile(&self, grammar: &Grammar) -> Result<Constraint, Error> {
        self.build(false, grammar.is_json(), |lark| grammar.write(lark))
    }

    /// Holds a text to `grammar` from the first of `triggers` on.
    pub fn compile_lazy(&self, grammar: &Grammar, triggers: &[Trigger]) -> Result<Constraint, Error> {
        let watch = Watch::new(triggers, self.tokenizer.clone()).map_err(Error)?;
        Ok(self.compile(grammar)?.waiting_for(watch))
    }

    /// Holds a chat's answer to its format. Reasoning stays free. Then come calls that follow their tools and
    /// the choice in `options`, or text that follows `content`. `None` if there is nothing to enforce.
    ///
    /// The answer starts a text, in the decoder's sense, unless it starts at [`Start::Content`].
    pub fn for_answer(
        &self,
        format: &AnswerFormat,
        options: &ChatOptions,
        content: Option<&Grammar>,
    ) -> Result<Option<Constraint>, Error> {
        let Some(answer) = Answer::new(format, options, content).map_err(Error)? else {
            return Ok(None);
        };
        let build = |detail| {
            let mut arguments = Arguments::new(detail);
            let (starts_text, is_json) =
                (format.start != Start::Content, content.is_none_or(Grammar::is_json));
            let constraint = self.build(starts_text, is_json, |lark| answer.write(lark, &mut arguments))?;
            self.warn(arguments.warnings());
            Ok(Some(constraint))
        };
        // Tools that are not strict must never cause a refusal, however many or odd they are.
        build(Detail::Full)
            .or_else(|error| if answer.has_tools() { build(Detail::Shape) } else { Err(error) })
    }

    fn warn(&self, warnings: impl Iterator<Item = String>) {
        let mut warned = self.warned.lock().unwrap_or_else(PoisonError::into_inner);
        for warning in warnings {
            if warned.len() == MAX_WARNINGS {
                warned.clear();
            }
            if warned.insert(warning.clone()) {
                log::warn!("{warning}");
            }
        }
    }

    /// Compiles the rules that `write` adds, starting from the expression that it returns.
    fn build(
        &self,
        starts_text: bool,
        is_json: bool,
        write: impl FnOnce(&mut Lark) -> Refusable<String> + Send,
    ) -> Result<Constraint, Error> {
        let compile = || {
            let tables = self.vocabulary.get_or_init(|| Vocabulary::new(&self.tokenizer).map(Arc::new));
            let vocabulary = tables.clone().map_err(Error)?;
            let mut lark = Lark::new(&vocabulary);
            let start = write(&mut lark).map_err(Error)?;
            let (schemas, validators) = (take(&mut lark.schemas), take(&mut lark.validators));
            let matcher = vocabulary.matcher(lark.finish(&start, !validators.is_empty()));
            let matcher = matcher.map_err(|reason| Error(schema::locate(&schemas, reason)))?;
            Constraint::new(matcher, vocabulary, validators, starts_text, is_json)
        };
        on_deep_stack(compile).map_err(Error)?
    }
}
