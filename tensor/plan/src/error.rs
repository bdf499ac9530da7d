//! What can go wrong between a finished graph and its results.

use kvern_graph::BuildError;

use crate::BadNumber;

/// Why a graph could not be loaded or run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The graph, or a decomposition of one of its ops, could not be built.
    #[error(transparent)]
    Build(#[from] BuildError),
    /// A weight is missing, or is not what the graph declared.
    #[error("the weight {name} {problem}")]
    Weight {
        /// Its name.
        name: String,
        /// What is wrong with it.
        problem: String,
    },
    /// The counts or inputs of a run, or the name of an output, do not fit the graph.
    #[error("{0}")]
    Call(String),
    /// The numeric checks found NaN or an infinity. The run stopped there, and may have written some state.
    #[error("{0}")]
    BadNumber(Box<BadNumber>),
    /// The device cannot hold something.
    #[error("cannot get {bytes} bytes for {purpose}: {cause}")]
    Memory {
        /// The size asked for.
        bytes: usize,
        /// What it was for.
        purpose: String,
        /// Why it was refused.
        cause: String,
    },
    /// The device could not be started or has failed.
    #[error("{0}")]
    Device(String),
    /// The verifier rejected a plan, which is a fault in kvern.
    #[error("internal error: an execution plan is unsound: {0}")]
    Unsound(String),
}

impl From<BadNumber> for Error {
    fn from(found: BadNumber) -> Self {
        Self::BadNumber(Box::new(found))
    }
}
