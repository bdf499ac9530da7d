//! Weights that read one input, and that a file may therefore hold as one.

use kvern_graph::Tensor;

use crate::network::{Network, split};

/// Two matmuls, whose weights a file may hold as the one called `joined`.
pub(super) fn linear_pair<'g>(
    net: &Network<'g>,
    joined: &str,
    weights: [(&str, usize); 2],
    x: Tensor<'g>,
) -> [Tensor<'g>; 2] {
    let outputs = weights.map(|(_, outputs)| outputs);
    if net.has(&format!("{joined}.weight")) {
        split(net.linear(joined, outputs[0] + outputs[1], x), 1, outputs)
    } else {
        net.linears(weights, x)
    }
}
