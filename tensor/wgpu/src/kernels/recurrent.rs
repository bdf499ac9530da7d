//! The ops that carry state from token to token.

use kvern_graph::{Node, Op};

use super::THREADS;
use crate::launch::{Launch, Resource};
use crate::len::Len;

pub fn convolve(node: &Node) -> Launch {
    let [channels, taps] = [0, 1].map(|axis| node.inputs[3].shape[axis].max());
    recur(node, wgsl!("sequences/causal_conv"), channels, &["slots", "x", "weight"])
        .sizes([("CHANNELS", channels), ("TAPS", taps)])
}

pub fn delta_rule(node: &Node) -> Launch {
    let [heads, key_dim, value_dim] = [1, 2, 3].map(|axis| node.inputs[0].shape[axis].max());
    let names = ["slots", "queries", "keys", "values", "log_decays", "strengths"];
    let group = heads / node.inputs[3].shape[1].max();
    recur(node, wgsl!("sequences/delta_rule"), heads * value_dim, &names)
        .constant("CORRECTS", node.op == Op::DeltaRule)
        .sizes([("HEADS", heads), ("GROUP", group), ("KEY_DIM", key_dim), ("VALUE_DIM", value_dim)])
}

/// Each token has `threads`, which take a whole sequence if one starts there.
fn recur(node: &Node, code: &str, threads: usize, operands: &[&'static str]) -> Launch {
    let tokens = node.inputs[1].shape[0];
    Launch::new(THREADS, code)
        .code(wgsl!("sequences/slots"))
        .len("tokens", tokens)
        .reads(operands, &node.inputs[1..])
        .writes_array("state", Resource::Value(node.inputs[0].value), "f32")
        .writes(node.output())
        .grid([Len::from(threads).per(THREADS), tokens.into()])
}
