//! Holds an answer to a grammar. Every kind is written in llguidance's Lark form, which does the matching.

mod allowance;
mod answer;
mod arguments;
mod calls;
mod closing;
mod gbnf;
mod lark;
mod lowering;
mod markers;
mod multiples;
mod progress;
mod runaway;
mod schema;
mod subschemas;
mod validator;
mod vocabulary;

use std::collections::HashSet;
use std::mem::take;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use kvern_base::log;
use kvern_models::Model;
use kvern_text::{AnswerFormat, ChatOptions, Start, Tokenizer};
use llguidance::regex_to_lark;
use serde_json::{Value, json};

use crate::Error;
use answer::Answer;
use arguments::{Arguments, Detail};
use lark::{Lark, quoted};
pub use progress::Constraint;
use vocabulary::Vocabulary;

/// The most bytes in a GBNF grammar or a schema.
const MAX_BYTES: usize = 1 << 20;

/// llguidance and the validator recurse along each chain of rules. This holds the longest that the limits allow.
const DEEP_STACK: usize = 256 << 20;

/// The most warnings that are remembered, so as not to repeat them.
const MAX_WARNINGS: usize = 1000;

/// A result whose error is the reason for a refusal.
type Refusable<T> = Result<T, String>;

/// What a text must look like. All of it is enforced or validated, or it is refused.
#[derive(Clone, Debug, PartialEq)]
pub enum Grammar {
    /// Any JSON object.
    JsonObject,
    /// JSON that a schema accepts.
    JsonSchema(Value),
    /// A grammar in llama.cpp's notation.
    Gbnf(String),
    /// Text that a regular expression matches as a whole.
    Regex(String),
    /// One of some texts.
    Choice(Vec<String>),
}

impl Grammar {
    fn is_json(&self) -> bool {
        matches!(self, Self::JsonObject | Self::JsonSchema(_))
    }

    /// Adds any rules that it needs, and returns the expression that matches it.
    fn write(&self, lark: &mut Lark) -> Refusable<String> {
        match self {
            Self::JsonObject => schema::write(&json!({"type": "object"})),
            Self::JsonSchema(schema) => schema::write_validated(schema, lark),
            Self::Gbnf(source) => gbnf::write(source, lark),
            Self::Regex(pattern) => terminal(&format!("/{}/", regex_to_lark(pattern, "dw")), lark),
            Self::Choice(texts) if texts.is_empty() => Err("there is nothing to choose from".into()),
            Self::Choice(texts) => {
                terminal(&Vec::from_iter(texts.iter().map(|text| quoted(text))).join(" | "), lark)
            }
        }
    }
}

fn terminal(body: &str, lark: &mut Lark) -> Refusable<String> {
    if body.len() > MAX_BYTES {
        return Err(format!("it is longer than {MAX_BYTES} bytes"));
    }
    Ok(lark.terminal(body))
}

/// Compiles grammars for one model. Its tables are built on first use.
///
/// ```
/// use kvern_engine::{Constraints, Grammar, Sampler, Sampling};
/// use kvern_models::{Model, testing::TinyModel};
///
/// let folder = tempfile::tempdir()?;
/// let model = Model::open(TinyModel::default().write_in(folder.path()))?;
/// let mut sampler = Sampler::new(Sampling::default(), &model)?;
/// sampler.constrain(Some(Constraints::new(&model).compile(&Grammar::Gbnf("root ::= [7]".into()))?));
///
/// let logits = vec![0.0; model.config().vocabulary];
/// assert_eq!(model.tokenizer().token_bytes(sampler.sample(&logits, &[])?), b"7");
/// assert!(model.tokenizer().ends_generation(sampler.sample(&logits, &[])?));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Constraints<'m> {
    tokenizer: &'m Tokenizer,
    vocabulary: OnceLock<Refusable<Arc<Vocabulary>>>,
    /// An agent sends the same tools with every request.
    warned: Mutex<HashSet<String>>,
}

impl<'m> Constraints<'m> {
    /// A compiler for the vocabulary of `model`.
    pub fn new(model: &'m Model) -> Self {
        Self { tokenizer: model.tokenizer(), vocabulary: OnceLock::new(), warned: Mutex::default() }
    }

    /// Holds a whole text to `grammar`. The text continues its prompt, so a space at its start counts.
    pub fn compile(&self, grammar: &Grammar) -> Result<Constraint, Error> {
        self.build(false, grammar.is_json(), |lark| grammar.write(lark))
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
        let Some(answer) = Answer::new(format, options, content).map_err(Error::Grammar)? else {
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
            let tables = self.vocabulary.get_or_init(|| Vocabulary::new(self.tokenizer).map(Arc::new));
            let vocabulary = tables.clone().map_err(Error::Grammar)?;
            let mut lark = Lark::new(&vocabulary);
            let start = write(&mut lark).map_err(Error::Grammar)?;
            let (schemas, validators) = (take(&mut lark.schemas), take(&mut lark.validators));
            let matcher = vocabulary.matcher(lark.finish(&start, !validators.is_empty()));
            let matcher = matcher.map_err(|reason| Error::Grammar(schema::locate(&schemas, reason)))?;
            Constraint::new(matcher, vocabulary, validators, starts_text, is_json)
        };
        on_deep_stack(compile).map_err(Error::Grammar)?
    }
}

fn on_deep_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Refusable<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(DEEP_STACK).spawn_scoped(scope, work);
        let thread = thread.map_err(|error| format!("no thread could be started for it: {error}"))?;
        Ok(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}
