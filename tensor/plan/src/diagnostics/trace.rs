//! The graph trace: a message before each step, so that the last one names the step that failed.

use std::env;

use kvern_base::is_switched_on;
use kvern_base::log::{self, Level};
use kvern_graph::View;

use super::{StepReport, label, step_title};

const VARIABLE: &str = "KVERN_GRAPH_DEBUG";

#[derive(Clone, Copy, Debug)]
pub struct Trace {
    shows_tensors: bool,
}

impl Trace {
    pub fn from_environment() -> Option<Self> {
        let detail = env::var(VARIABLE).ok().and_then(|detail| detail.parse::<u32>().ok());
        is_switched_on(VARIABLE).then_some(Self { shows_tensors: detail >= Some(2) })
    }

    pub fn log(self, step: &StepReport) {
        let wave = if step.concurrent { " (concurrent)" } else { "" };
        let mut lines = vec![format!("step {}: {}{wave}", step.index, step_title(step.graph, step.nodes()))];
        for node in step.nodes().iter().filter(|_| self.shows_tensors) {
            let results = node.outputs.iter().map(|&id| View::whole(id, step.graph[id].shape.clone()));
            lines.extend(results.map(|result| format!("    {}", describe(step, &result))));
            lines.extend(node.inputs.iter().map(|source| format!("        from {}", describe(step, source))));
        }
        log::insist(Level::Info, &lines.join("\n"));
    }
}

fn describe(&StepReport { graph, counts, .. }: &StepReport, view: &View) -> String {
    let shape: Vec<_> = view.shape.iter().map(|dim| dim.at(counts)).collect();
    let offset = if view.offset > 0 { format!(" offset {}", view.offset) } else { String::new() };
    let (name, dtype) = (label(graph, view.value), graph[view.value].dtype);
    format!("{name}: {dtype} {shape:?} strides {:?}{offset}", view.strides)
}
