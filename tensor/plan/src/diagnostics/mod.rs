//! What a session reports about its runs, on any back end.

use std::env;
use std::ops::Range;

use kvern_graph::Graph;

use crate::Error;

/// What a [`Session`](crate::Session) checks and records. It starts as the environment says.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Diagnostics {
    /// Whether a run fails at the first result that is NaN or infinite. It is on in debug builds,
    /// unless `KVERN_CHECK_NAN` is 0, and in release builds if that is 1.
    pub check_numbers: bool,
}

/// A step that a back end is about to run.
#[derive(Clone)]
pub struct StepReport<'a> {
    /// The graph as the back end has it, with some composite ops decomposed.
    pub graph: &'a Graph,
    /// The counts of this run.
    pub counts: &'a [usize],
    /// Its place in the run.
    pub index: usize,
    /// The nodes that it computes.
    pub nodes: Range<usize>,
    /// Whether it shares a wave with the step before.
    pub concurrent: bool,
}

impl Diagnostics {
    pub(crate) fn from_environment() -> Self {
        let setting = env::var_os("KVERN_CHECK_NAN").filter(|setting| !setting.is_empty());
        Self { check_numbers: setting.map_or(cfg!(debug_assertions), |setting| setting != "0") }
    }

    /// Every back end runs each of its steps through this.
    pub fn step(&mut self, _step: StepReport, run: impl FnOnce() -> Result<(), Error>) -> Result<(), Error> {
        run()
    }
}
