//! Launches the matmul for `F32` weights, which are not packed.

use kvern_graph::{Graph, Node};
use kvern_quant::DType;

use super::{FEW_TOKENS, Run, is_in_fours, plain};
use crate::arguments::Strided;
use crate::launch::{Launch, WARP};
use crate::source::Module;

/// The rows of a weight that a block takes.
const ROWS: usize = 4;

pub fn fits(graph: &Graph, node: &Node) -> bool {
    node.op.is_weight_matmul()
        && graph[node.inputs[1].value].dtype == DType::F32
        && is_in_fours(&node.inputs[0])
}

pub fn launch(run: &Run, index: usize) -> Launch {
    let node = &run.graph.nodes()[index];
    let (result, x) = (run.strided(&plain::result_of(run.graph, node)), &node.inputs[0]);
    let (experts, each) =
        node.inputs.get(2).map_or((Strided::default(), FEW_TOKENS), |view| (run.strided(view), 1));
    let blocks = result.len(0).div_ceil(ROWS) * result.rows().div_ceil(each);
    // A few tokens make few blocks, so each needs more loads in flight.
    let warps = if x.shape[0].at(run.counts) <= FEW_TOKENS { 8 } else { 2 };
    Launch::tuned(
        Module::tuned(&["tuned/floats"]).define("TOKENS", each),
        "matmul_floats",
        [blocks, 1, 1],
        warps,
    )
    .sharing(4 * WARP * warps)
    .with(result)
    .with(run.strided(x))
    .with(run.start(&node.inputs[1]))
    .with(experts)
    .with(run.guard(index))
}
