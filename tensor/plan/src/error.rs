//! What can go wrong between a finished graph and its results.

use kvern_graph::{BuildError, Node};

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
    /// A file of weights was written to while it was in use.
    #[error(transparent)]
    File(#[from] kvern_files::Error),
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

impl Error {
    /// A GPU was given a node that it cannot run.
    #[doc(hidden)]
    pub fn no_kernel(node: &Node) -> Self {
        Self::Device(format!(
            "the GPU has no kernel for this {} (built at {})",
            node.op.name(),
            node.location
        ))
    }

    /// A GPU found that a node had been sent out of range by indices computed on it.
    #[doc(hidden)]
    pub fn stray_index(node: &Node, counts: &[usize]) -> Self {
        let (op, limit) = (node.op.name(), node.picks().map_or(0, |(_, limit)| limit.at(counts)));
        Self::Call(format!(
            "an operand of {op} holds an index outside 0..{limit} (built at {})",
            node.location
        ))
    }
}

impl From<BadNumber> for Error {
    fn from(found: BadNumber) -> Self {
        Self::BadNumber(Box::new(found))
    }
}
