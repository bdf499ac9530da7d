//! Which plain kernel computes each op, on how many threads, and with what beside its result and operands.

use kvern_graph::{Graph, Node, Op, Pairing, Unary, View, Window};
use kvern_quant::DType;

use super::Run;
use crate::arguments::Strided;
use crate::launch::{Launch, WARP};
use crate::source::{Module, TOKEN_TILE};

/// One call of a plain kernel.
pub struct Call {
    pub file: &'static str,
    pub name: String,
    pub threads: usize,
    pub views: Vec<Strided>,
    pub more: Vec<Argument>,
}

#[derive(Clone, Copy)]
pub enum Argument {
    Guard,
    Scratch,
    Window(Window),
    Float(f32),
    Flag(bool),
    Count(usize),
}

pub fn scratch_bytes(graph: &Graph, node: &Node) -> usize {
    match node.op {
        op if op.is_recurrent() => node.inputs[0].strides[0] * size_of::<f32>(),
        // A score for each bit of the mask.
        Op::SelectBlocks { .. } => graph[node.output()].shape.max_len() * 32 * size_of::<f32>(),
        _ => 0,
    }
}

pub fn launches(run: &Run, index: usize) -> Vec<Launch> {
    let node = &run.graph.nodes()[index];
    let views =
        [&result_of(run.graph, node)].into_iter().chain(&node.inputs).map(|view| run.strided(view)).collect();
    let launch = |Call { file, name, threads, views, more }| {
        let launch = Launch::plain(Module::plain(file).reading(read_types(run.graph, node)), &name, threads);
        more.into_iter().fold(views.into_iter().fold(launch, Launch::with), |launch, more| match more {
            Argument::Guard => launch.with(run.guard(index)),
            Argument::Scratch => launch.with(run.scratch),
            Argument::Window(window) => launch.with(axes(window)),
            Argument::Float(number) => launch.with(number),
            Argument::Flag(flag) => launch.with(i32::from(flag)),
            Argument::Count(count) => launch.with(count as i32),
        })
    };
    calls(node, views).into_iter().map(launch).collect()
}

pub fn result_of(graph: &Graph, node: &Node) -> View {
    View::whole(node.output(), graph[node.output()].shape.clone())
}

/// The types that a node's kernels may be asked to widen.
pub fn read_types(graph: &Graph, node: &Node) -> Vec<DType> {
    let widened = match node.op {
        Op::Copy | Op::Gather | Op::Concat { .. } => &node.inputs[..1],
        Op::Assign | Op::Linear | Op::ExpertLinear => &node.inputs[1..2],
        _ => &[],
    };
    widened.iter().map(|view| graph[view.value].dtype).chain([DType::F32, DType::I32]).collect()
}

/// `views` are the node's result, and then its operands.
pub fn calls(node: &Node, mut views: Vec<Strided>) -> Vec<Call> {
    use Argument::{Count, Flag, Float, Guard, Scratch};
    let (result, name, file) = (views[0], node.op.name(), file_of(node.op));
    let call = |name: &str, threads: usize, views: &[Strided], more: &[Argument]| {
        vec![Call { file, name: name.into(), threads, views: views.into(), more: more.into() }]
    };
    let (elements, rows) = (result.size(), WARP * result.rows());
    let from_last = |axis: usize| node.inputs[0].shape.len() - 1 - axis;
    match node.op {
        Op::Copy | Op::Iota => call(name, elements, &views, &[]),
        Op::Gather | Op::Take | Op::ScatterAdd | Op::Spread { .. } => call(name, elements, &views, &[Guard]),
        Op::Assign => call("copy", elements, &views[1..], &[]),
        Op::Concat { axis } => {
            let (axis, mut start) = (from_last(axis), 0);
            let copy = |&part: &Strided| {
                let place = result.slice(axis, start, part);
                start += part.len(axis);
                call("copy", part.size(), &[place, part], &[])
            };
            views[1..].iter().flat_map(copy).collect()
        }
        Op::Fill(number) => call(name, elements, &[result], &[Float(number)]),
        Op::Scale(factor) => call(name, elements, &views, &[Float(factor)]),
        Op::Unary(_) => call(&format!("unary_{name}"), elements, &views, &[]),
        Op::Binary(_) => call(&format!("binary_{name}"), elements, &views, &[]),
        Op::Glu(activation) => {
            call(&format!("glu_{}", Unary::from(activation).name()), elements, &views, &[])
        }
        // The C library has a `select`.
        Op::Select => call("choose", elements, &views, &[]),
        Op::Reduce { axis, .. } => {
            let is_short = node.inputs[0].shape[axis].max() <= WARP;
            let (kind, threads) = if is_short { ("short", elements) } else { ("reduce", WARP * elements) };
            call(&format!("{kind}_{name}"), threads, &[result, views[1].ending_with(from_last(axis))], &[])
        }
        Op::RmsNorm { epsilon } | Op::LayerNorm { epsilon } => call(name, rows, &views, &[Float(epsilon)]),
        Op::Softmax | Op::TopK => call(name, rows, &views, &[]),
        Op::Rope(pairing) => call(name, rows, &views, &[Flag(pairing == Pairing::Adjacent)]),
        Op::Linear => call(name, WARP * result.rows().div_ceil(TOKEN_TILE) * result.len(0), &views, &[]),
        Op::ExpertLinear => call(name, WARP * elements, &views, &[Guard]),
        Op::Matmul => call(name, elements, &[result, views[1], views[2].ending_with(1)], &[]),
        Op::Im2col(window) | Op::Col2im(window) | Op::Pool(_, window) | Op::Unpool(window) => {
            call(name, elements, &views, &[Argument::Window(window)])
        }
        Op::WriteRows => call(name, views[2].size(), &views[1..], &[]),
        Op::PagedAttention { scale, soft_cap, block_len } => {
            // The last two are the sinks and the mask, of which a node has at most one.
            views.resize(8, Strided::default());
            if block_len.is_some() {
                views.swap(6, 7);
            }
            call(
                name,
                rows,
                &views,
                &[Float(scale), Float(soft_cap.unwrap_or(0.0)), Count(block_len.unwrap_or(0))],
            )
        }
        Op::SelectBlocks { block_len, kept } => {
            call(name, rows, &views, &[Scratch, Count(block_len), Count(kept)])
        }
        Op::CausalConv | Op::DeltaRule | Op::SelectiveScan => {
            let columns = elements.checked_div(views[2].len(1)).unwrap_or(0);
            match node.op {
                Op::CausalConv => call(name, columns, &views, &[Scratch]),
                op => call("delta_rule", columns, &views, &[Scratch, Flag(op == Op::DeltaRule)]),
            }
        }
        Op::Attention { .. } | Op::Route { .. } | Op::CrossEntropy | Op::AdamW(_) => {
            unreachable!("{name} is decomposed")
        }
    }
}

fn file_of(op: Op) -> &'static str {
    use Op::*;
    match op {
        Scale(_) | Unary(_) | Binary(_) | Glu(_) | Select => "plain/elementwise",
        Reduce { .. } | RmsNorm { .. } | LayerNorm { .. } | Softmax | TopK | Rope(_) => "plain/rows",
        Linear | ExpertLinear | Matmul => "plain/matmuls",
        Im2col(_) | Col2im(_) | Pool(..) | Unpool(_) => "plain/windows",
        WriteRows | PagedAttention { .. } | SelectBlocks { .. } => "plain/pages",
        CausalConv | DeltaRule | SelectiveScan => "plain/recurrent",
        _ => "plain/movement",
    }
}

/// Each axis's plane, size, positions, stride, padding and dilation.
fn axes(window: Window) -> [[i32; 6]; 2] {
    let ([stride, padding, dilation], Window { plane, size, positions, .. }) = (window.steps(), window);
    let pairs = [plane, size, positions, stride, padding, dilation];
    [0, 1].map(|axis| pairs.map(|pair| pair[axis] as i32))
}
