//! What a session reports about its runs, on any back end.

mod graphviz;
mod profile;
mod trace;

use std::env;
use std::ops::Range;
use std::time::Instant;

use kvern_base::is_switched_on;
use kvern_graph::{Graph, Node, ValueId};

use crate::Error;
pub use graphviz::graphviz;
pub use profile::Profile;
use trace::Trace;

/// What a [`Session`](crate::Session) checks and records. It starts as the environment says.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Diagnostics {
    /// Whether a run fails at the first result that is NaN or infinite. It is on in debug builds,
    /// unless `KVERN_CHECK_NAN` is 0, and in release builds if that is 1.
    pub check_numbers: bool,
    /// Where the time of each step is recorded.
    pub profile: Option<Profile>,
    trace: Option<Trace>,
}

/// A step that a back end is about to run.
pub(crate) struct StepReport<'a> {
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
        let is_unset = env::var_os("KVERN_CHECK_NAN").is_none_or(|setting| setting.is_empty());
        let check_numbers = if is_unset { cfg!(debug_assertions) } else { is_switched_on("KVERN_CHECK_NAN") };
        Self { check_numbers, profile: None, trace: Trace::from_environment() }
    }

    /// Whether anything looks at single steps. A device that queues them must then wait for each.
    pub fn watches_steps(&self) -> bool {
        self.check_numbers || self.profile.is_some() || self.trace.is_some()
    }

    /// Runs a step, traced and timed if that is asked for. The back end must hold no lock that another session needs,
    /// since the log callback may run one.
    pub(crate) fn step(
        &mut self,
        step: StepReport,
        run: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        if let Some(trace) = self.trace {
            trace.log(&step);
        }
        let timed = self.profile.as_ref().map(|profile| (profile, Instant::now()));
        let outcome = run();
        if let Some((profile, start)) = timed {
            profile.record(&step, start..Instant::now());
        }
        outcome
    }
}

impl StepReport<'_> {
    fn nodes(&self) -> &[Node] {
        &self.graph.nodes()[self.nodes.clone()]
    }
}

/// The op and the result of each node of a step.
pub fn step_title(graph: &Graph, nodes: &[Node]) -> String {
    let title = |node: &Node| format!("{} {}", node.op.name(), label(graph, node.output()));
    nodes.iter().map(title).collect::<Vec<_>>().join(" + ")
}

/// A value's name, or its number if it has none.
fn label(graph: &Graph, value: ValueId) -> String {
    let name = &graph[value].name;
    if name.is_empty() { format!("%{}", value.0) } else { name.clone() }
}
