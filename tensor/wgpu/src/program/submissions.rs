//! Cuts a run into submissions, so that none outlasts the watchdog of a weak GPU's driver.

use std::ops::Range;

use kvern_graph::{Node, Op};

/// The limit on arithmetic that ggml has found safe.
const MOST_OPERATIONS: usize = 200_000_000_000;
/// This bounds the steps whose cost is memory, and lets the device start while the rest is submitted.
const MOST_STEPS: usize = 100;

/// About how many a node takes. No token of a paged attention sees more than `span` positions.
pub fn operations(node: &Node, counts: &[usize], span: usize) -> usize {
    let len = |operand: usize| node.inputs[operand].shape.len_at(counts);
    let from_last = |operand: usize, axis: usize| {
        node.inputs[operand].shape.iter().nth_back(axis).map_or(1, |dim| dim.at(counts))
    };
    match node.op {
        Op::Linear | Op::ExpertLinear => 2 * len(0) * from_last(1, 1),
        Op::Matmul => 2 * len(0) * from_last(1, 0),
        Op::PagedAttention { .. } => 4 * len(0) * span,
        Op::SelectBlocks { block_len, .. } => 2 * len(0) * span / block_len,
        Op::DeltaRule | Op::SelectiveScan => 6 * len(4) * from_last(2, 0),
        _ => 0,
    }
}

/// Ranges that cover the steps, given the operations of each. There is at least one.
pub fn cut(steps: impl Iterator<Item = usize>) -> Vec<Range<usize>> {
    let (mut cuts, mut open, mut total) = (Vec::new(), 0..0, 0);
    for operations in steps {
        if !open.is_empty() && (open.len() == MOST_STEPS || total + operations > MOST_OPERATIONS) {
            cuts.push(open.clone());
            (open.start, total) = (open.end, 0);
        }
        open.end += 1;
        total += operations;
    }
    cuts.push(open);
    cuts
}

#[cfg(test)]
mod tests {
    use kvern_graph::Builder;
    use kvern_quant::DType;

    use super::*;

    #[test]
    fn a_prompt_is_cut_by_its_arithmetic_and_a_token_by_its_steps() {
        let g = Builder::new();
        let (x, weight) = (
            g.input("x", DType::F32, (g.count("tokens", 4096), 8192)),
            g.weight("w", DType::F16, [8192, 8192]),
        );
        g.output("y", (0..150).fold(x, |x, _| x.linear(weight)));
        let graph = g.finish().unwrap();
        let lens = |tokens: usize| {
            let cuts = cut(graph.nodes().iter().map(|node| operations(node, &[tokens], 0)));
            assert_eq!(Vec::from_iter(cuts.iter().cloned().flatten()), Vec::from_iter(0..150));
            Vec::from_iter(cuts.iter().map(Range::len))
        };
        assert_eq!([1, 512, 4096].map(lens), [vec![100, 50], vec![2; 75], vec![1; 150]]);
    }
}
