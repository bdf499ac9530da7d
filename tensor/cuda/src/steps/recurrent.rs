//! Launches the causal convolution, the gated delta rule and the selective scan, which keep their state in registers.

use kvern_graph::{Node, Op};

use super::Run;
use crate::launch::{Launch, WARP};
use crate::source::Module;

const WARPS: usize = 4;
/// The most sequences that run side by side.
const SEQUENCES: usize = 16;

pub fn fits(node: &Node) -> bool {
    let state = |axis: usize| node.inputs[0].shape[axis].max();
    if node.op == Op::CausalConv {
        return state(1) < 8;
    }
    let is_aligned = node.inputs[2..4].iter().all(|view| view.offset.is_multiple_of(4));
    is_aligned && state(2).is_multiple_of(32) && state(2) <= 256 && state(3).is_multiple_of(4 * WARPS)
}

pub fn launch(run: &Run, node: &Node) -> Launch {
    let dim = |operand: usize, axis: usize| node.inputs[operand].shape[axis].at(run.counts);
    let (module, tokens) = (Module::tuned(&["tuned/recurrent"]), dim(1, 0));
    let (module, name, blocks) = if node.op == Op::CausalConv {
        let module = module.define("TAPS", dim(0, 1) + 1).define("CHANNELS", dim(0, 2));
        (module, "causal_conv_by_sequence", dim(0, 2).div_ceil(WARPS * WARP))
    } else {
        let module = module.define("HEADS", dim(0, 1)).define("KEY_HEADS", dim(2, 1));
        let module = module.define("KEY_DIM", dim(0, 2)).define("VALUE_DIM", dim(0, 3));
        let module = module.define("CORRECTS", node.op == Op::DeltaRule);
        (module, "delta_rule_by_sequence", dim(0, 1) * dim(0, 3) / (4 * WARPS))
    };
    let launch = Launch::tuned(module, name, [blocks, tokens.min(SEQUENCES), 1], WARPS)
        .with((run.address)(node.output()));
    node.inputs.iter().map(|view| run.start(view)).fold(launch, Launch::with).with(tokens as i32)
}
