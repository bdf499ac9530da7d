//! The ops on floats in which threads work together, or each has several results.

use kvern_graph::{Graph, Node, Op, Pairing, Reduce, ValueId, View};
use kvern_plan::Shortlist;

use super::{SIDE, THREADS, team};
use crate::launch::{Launch, Resource};
use crate::len::Len;

/// A fold of more elements than this takes a workgroup.
const SHORT_FOLD: usize = 64;

/// `None` for any other op.
pub fn launch(graph: &Graph, node: &Node) -> Option<Launch> {
    let (inputs, result) = (&node.inputs, &graph[node.output()].shape);
    let shape = &inputs.first()?.shape;
    let (&width, rows) = shape.split_last()?;
    let each_row = |code: &str| Launch::new(team(width.max()), code).len("width", width).grid([rows.into()]);
    let launch = match node.op {
        Op::RmsNorm { epsilon } | Op::LayerNorm { epsilon } => {
            let norm = each_row(wgsl!("general/norm"))
                .number("epsilon", epsilon)
                .constant("CENTRED", inputs.len() == 3);
            norm.reads(&["x", "weight", "bias"], [&inputs[0], &inputs[1], &inputs[inputs.len() - 1]])
        }
        Op::Softmax => each_row(wgsl!("general/softmax", "common/best")).reads(&["x"], inputs),
        Op::TopK => {
            let sizes = [("WIDTH", width.max()), ("PLACES", result.columns().max())];
            each_row(wgsl!("general/top_k", "common/best")).sizes(sizes).reads(&["x"], inputs)
        }
        Op::Rope(pairing) => {
            let pairs = inputs[1].shape.columns().max();
            Launch::new(THREADS, wgsl!("general/rope", "common/items"))
                .sizes([("WIDTH", width.max()), ("PAIRS", pairs)])
                .constant("ADJACENT", pairing == Pairing::Adjacent)
                .reads(&["x", "cosines", "sines"], inputs)
                .spread_over(Len::from(rows) * (width.max() - pairs))
        }
        Op::Reduce { kind, axis } => {
            let is_long = shape[axis].max() > SHORT_FOLD;
            let threads = if is_long { team(shape[axis].max()) } else { THREADS };
            let fold = Launch::new(threads, wgsl!("general/reduce", "common/best"))
                .constant("LONG", is_long)
                .constant("ADDS", matches!(kind, Reduce::Sum | Reduce::Mean))
                .constant("AVERAGES", kind == Reduce::Mean)
                .number("direction", if kind == Reduce::Min { -1.0 } else { 1.0 })
                .len("folded", shape[axis])
                .len("inner", &shape[axis + 1..])
                .reads(&["x"], inputs)
                .spread_over(result);
            if is_long { fold.grid([result.into()]) } else { fold }
        }
        Op::Matmul => {
            let (batch, &[rows, columns]) = result.split_last_chunk()?;
            Launch::new(SIDE * SIDE / 16, wgsl!("general/matmul"))
                .sizes([("SIDE", SIDE)])
                .len("rows", rows)
                .len("depth", width)
                .len("columns", columns)
                .reads(&["a", "b"], inputs)
                .grid([Len::from(columns).per(SIDE), Len::from(rows).per(SIDE), batch.into()])
        }
        _ => return None,
    };
    Some(launch.writes(node.output()))
}

/// Lists the highest elements of each row of an output. `None` if that would save little over reading them all.
pub fn shortlists(graph: &Graph, output: ValueId) -> Option<Launch> {
    let value = &graph[output];
    let width = Shortlist::row_len(value)?;
    let (_, rows) = value.shape.split_last()?;
    let launch = Launch::new(Shortlist::MOST, wgsl!("general/shortlist"))
        .sizes([("WIDTH", width), ("LEAST", Shortlist::LEAST), ("MOST", Shortlist::MOST)])
        .reads(&["x"], [&View::whole(output, value.shape.clone())])
        .writes_array("lists", Resource::Lists(output), "u32")
        .grid([rows.into()]);
    Some(launch)
}
