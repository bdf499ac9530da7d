//! Which kernel computes each op, on how many threads, and with what beside its result and operands.

use kvern_graph::{Op, Pairing, Unary, View};
use kvern_plan::{Error, Plan};

use crate::arguments::Argument::{self, Address, Flag, Float};
use crate::arguments::{Guard, Strided};
use crate::memory::Memory;
use crate::source::TOKEN_TILE;

const WARP: usize = 32;

/// Queues the node at `index`, which is a step of its own.
pub fn queue(plan: &Plan<()>, memory: &Memory, counts: &[usize], index: usize) -> Result<(), Error> {
    let (graph, node) = (plan.graph(), &plan.graph().nodes()[index]);
    let strided =
        |view: &View| Strided::new(memory.address(plan, view.value), graph[view.value].dtype, view, counts);
    let result = strided(&View::whole(node.output(), graph[node.output()].shape.clone()));
    let mut views: Vec<Strided> = [result].into_iter().chain(node.inputs.iter().map(strided)).collect();
    let launch = |name: &str, threads: usize, views: &[Strided], more: &[Argument]| {
        let mut arguments: Vec<_> =
            views.iter().copied().map(Argument::View).chain(more.iter().copied()).collect();
        let mut pointers: Vec<_> = arguments.iter_mut().map(Argument::pointer).collect();
        // SAFETY: each arm below gives what its kernel declares. The verifier has placed the views, the session has
        // checked the caller's indices, state has grown to hold them, and a guard bounds all others.
        unsafe { memory.context.launch(name, threads, &mut pointers) }
    };
    let guard = node.picks().map(|(_, limit)| {
        Argument::Guard(Guard {
            fault: memory.fault.address,
            node: index as i32,
            limit: limit.at(counts) as i32,
        })
    });
    let (name, guard, elements) = (node.op.name(), guard.as_slice(), result.size());
    let (rows, from_last) = (WARP * result.rows(), |axis: usize| node.inputs[0].shape.len() - 1 - axis);
    match node.op {
        Op::Copy | Op::Iota | Op::Gather | Op::Take | Op::ScatterAdd | Op::Spread { .. } => {
            launch(name, elements, &views, guard)
        }
        Op::Assign => launch("copy", elements, &views[1..], &[]),
        Op::Concat { axis } => {
            let (axis, mut start) = (from_last(axis), 0);
            views[1..].iter().try_for_each(|&part| {
                let place = result.slice(axis, start, part);
                start += part.len(axis);
                launch("copy", part.size(), &[place, part], &[])
            })
        }
        Op::Fill(number) => launch(name, elements, &[result], &[Float(number)]),
        Op::Scale(factor) => launch(name, elements, &views, &[Float(factor)]),
        Op::Unary(_) => launch(&format!("unary_{name}"), elements, &views, &[]),
        Op::Binary(_) => launch(&format!("binary_{name}"), elements, &views, &[]),
        Op::Glu(activation) => {
            launch(&format!("glu_{}", Unary::from(activation).name()), elements, &views, &[])
        }
        // The C library has a `select`.
        Op::Select => launch("choose", elements, &views, &[]),
        Op::Reduce { axis, .. } => launch(
            &format!("reduce_{name}"),
            WARP * elements,
            &[result, views[1].ending_with(from_last(axis))],
            &[],
        ),
        Op::RmsNorm { epsilon } | Op::LayerNorm { epsilon } => launch(name, rows, &views, &[Float(epsilon)]),
        Op::Softmax | Op::TopK => launch(name, rows, &views, &[]),
        Op::Rope(pairing) => launch(name, rows, &views, &[Flag((pairing == Pairing::Adjacent).into())]),
        Op::Linear => launch(name, WARP * result.rows().div_ceil(TOKEN_TILE) * result.len(0), &views, &[]),
        Op::ExpertLinear => launch(name, WARP * elements, &views, guard),
        Op::Matmul => launch(name, elements, &[result, views[1], views[2].ending_with(1)], &[]),
        Op::Im2col(window) | Op::Col2im(window) | Op::Pool(_, window) | Op::Unpool(window) => {
            launch(name, elements, &views, &[window.into()])
        }
        Op::WriteRows => launch(name, views[2].size(), &views[1..], &[]),
        Op::PagedAttention { scale, soft_cap } => {
            // The last is the sinks.
            views.resize(7, Strided::default());
            launch(name, rows, &views, &[Float(scale), Float(soft_cap.unwrap_or(0.0))])
        }
        Op::CausalConv | Op::DeltaRule => {
            let columns = graph[node.output()].shape.strides()[0];
            let working = plan.scratch(index).map_or(0, |place| memory.planned(place));
            launch(name, if elements == 0 { 0 } else { columns }, &views, &[Address(working)])
        }
        Op::Attention { .. } | Op::Route { .. } | Op::CrossEntropy | Op::AdamW(_) => {
            unreachable!("{name} is decomposed")
        }
    }
}
