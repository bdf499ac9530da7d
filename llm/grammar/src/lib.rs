//! Constrained decoding: JSON Schema, GBNF and tool-call grammars, as token masks.
//!
//! Every kind of [`Grammar`] is written in llguidance's Lark form, which does the matching. This crate is internal to
//! kvern and has no stable interface.
//!
//! ```
//! use kvern_grammar::{Compiler, Grammar};
//! use kvern_models::{Model, testing::TinyModel};
//!
//! let folder = tempfile::tempdir()?;
//! let model = Model::open(TinyModel::default().write_in(folder.path()))?;
//! let [seven, eight] = ["7", "8"].map(|text| model.tokenizer().encode(text, Default::default())[0]);
//!
//! let compiler = Compiler::new(model.tokenizer().clone());
//! let mut constraint = compiler.compile(&Grammar::Gbnf("root ::= [7]".into()))?;
//! assert!(constraint.allows(seven)? && !constraint.allows(eight)?);
//! constraint.advance(seven)?;
//! assert!(!constraint.endings()?.is_empty());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod allowance;
mod answer;
mod arguments;
mod calls;
mod checker;
mod closing;
mod compiler;
mod constraint;
mod gbnf;
mod grammar;
mod lark;
mod lowering;
mod markers;
mod multiples;
mod runaway;
mod schema;
mod stack;
mod subschemas;
mod trigger;
mod validator;
mod vocabulary;

pub use checker::CallChecker;
pub use compiler::Compiler;
pub use constraint::{Constraint, Validation};
pub use grammar::Grammar;
pub use trigger::Trigger;

/// The most bytes in a GBNF grammar or a schema.
const MAX_BYTES: usize = 1 << 20;

/// A result whose error is the reason for a refusal.
type Refusable<T> = Result<T, String>;

/// Why a grammar was refused, or proved too complex part of the way through an answer.
#[derive(Debug, thiserror::Error)]
#[error("the grammar cannot be enforced: {0}")]
pub struct Error(pub String);
