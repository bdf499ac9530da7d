//! Writes one kernel for a run of nodes in which each token depends on itself alone. A block takes a token through
//! the plain kernels of them all.

use std::fmt::Write;

use kvern_graph::{Dim, Graph, MAX_RANK, Node, Op, Origin, ValueId, View};

use super::Run;
use super::plain::{self, Argument, Call};
use crate::arguments::Strided;
use crate::driver::Context;
use crate::launch::{Launch, WARP};
use crate::source::Module;

const MOST_NODES: usize = 32;
/// One block would be slow at more elements.
const MOST_ELEMENTS: usize = 32768;
/// From this width, all of a block's threads share a norm.
const WIDE_ROW: usize = 512;

pub struct Fused {
    module: Module,
    tokens: Dim,
    /// Those whose addresses the kernel takes.
    values: Vec<ValueId>,
}

impl Fused {
    /// Each node [can join](can_join) those before it.
    pub fn new(context: &Context, graph: &Graph, nodes: &[Node]) -> Self {
        let mut writer = Writer::new(graph, context.tuning.fused_warps * WARP);
        nodes.iter().enumerate().for_each(|(number, node)| writer.add(node, number));
        let types = nodes.iter().flat_map(|node| plain::read_types(graph, node));
        let module = Module::tuned(&writer.files)
            .define("THREADS", writer.threads)
            .reading(types)
            .ending_with(writer.kernel());
        Self { module, tokens: per_token_result(graph, &nodes[0]).shape[0], values: writer.values }
    }

    pub fn launch(&self, run: &Run, first: usize) -> Launch {
        let grid = [self.tokens.at(run.counts), 1, 1];
        let launch = Launch::tuned(self.module.clone(), "fused", grid, run.context.tuning.fused_warps)
            .sharing(8 * WARP);
        self.values
            .iter()
            .map(|&value| (run.address)(value))
            .fold(launch.with(run.fault).with(first as i32), Launch::with)
    }
}

/// Whether a node can follow these `earlier` ones in one kernel.
pub fn can_join(graph: &Graph, earlier: &[&Node], node: &Node) -> bool {
    let tokens = per_token_result(graph, earlier.first().unwrap_or(&node)).shape[0];
    earlier.len() < MOST_NODES && tokens.constant().is_none() && is_by_token(graph, node, tokens, earlier)
}

/// What a node makes for each token.
fn per_token_result(graph: &Graph, node: &Node) -> View {
    if node.op == Op::WriteRows { node.inputs[1].clone() } else { plain::result_of(graph, node) }
}

/// Whether every token may read, or write, any part of this operand.
fn is_shared(node: &Node, operand: usize) -> bool {
    operand == 0 && matches!(node.op, Op::Gather | Op::WriteRows)
}

/// Whether a block can compute one token of a node, after the same token of the `earlier` ones.
fn is_by_token(graph: &Graph, node: &Node, tokens: Dim, earlier: &[&Node]) -> bool {
    let result = per_token_result(graph, node);
    let keeps_tokens_apart = match node.op {
        Op::Copy | Op::Gather | Op::WriteRows => true,
        Op::Concat { axis } | Op::Reduce { axis, .. } => axis > 0,
        Op::RmsNorm { .. } | Op::LayerNorm { .. } | Op::Softmax | Op::Rope(_) | Op::TopK | Op::Take => {
            result.shape.len() > 1
        }
        op => op.is_elementwise(),
    };
    let has_tokens = |view: &View| {
        view.shape.first() == Some(&tokens)
            && view.shape.is_gapless()
            && view.shape.max_len() <= MOST_ELEMENTS * tokens.max()
    };
    let is_own_token = |view: &View| {
        let value = &graph[view.value].shape;
        let last = view.offset
            + (1..view.shape.len())
                .map(|axis| (view.shape[axis].max() - 1) * view.strides[axis])
                .sum::<usize>();
        view.strides[0] == value.strides()[0] && last < view.strides[0]
    };
    let can_read = |(operand, view): (usize, &View)| {
        let is_new = earlier.iter().any(|earlier| graph.owner(earlier.output()) == graph.owner(view.value));
        if is_shared(node, operand) { !is_new } else { has_tokens(view) && (!is_new || is_own_token(view)) }
    };
    // The kernel has each limit as a constant. The session has checked the caller's own indices.
    let is_guarded = node
        .picks()
        .is_none_or(|(view, limit)| limit.constant().is_some() || graph[view.value].origin == Origin::Input);
    keeps_tokens_apart && has_tokens(&result) && node.inputs.iter().enumerate().all(can_read) && is_guarded
}

struct Writer<'g> {
    graph: &'g Graph,
    threads: usize,
    files: Vec<&'static str>,
    values: Vec<ValueId>,
    body: String,
    /// What has been written since the last barrier, and by how many threads.
    unseen: Vec<ValueId>,
    busy: usize,
}

impl<'g> Writer<'g> {
    fn new(graph: &'g Graph, threads: usize) -> Self {
        Self {
            graph,
            threads,
            files: vec!["tuned/fused"],
            values: Vec::new(),
            body: String::new(),
            unseen: Vec::new(),
            busy: 0,
        }
    }

    fn add(&mut self, node: &Node, number: usize) {
        if node.inputs.iter().any(|view| self.unseen.contains(&view.value)) {
            self.body += "    __syncthreads();\n";
            (self.unseen, self.busy) = (Vec::new(), 0);
        }
        self.unseen.push(node.output());

        // For now, a view's address is its place in these lists.
        let result = plain::result_of(self.graph, node);
        let operands = node.inputs.iter().enumerate().map(|(operand, view)| (view, is_shared(node, operand)));
        let all: Vec<_> = [(&result, node.op == Op::WriteRows)].into_iter().chain(operands).collect();
        let most: Vec<_> = self.graph.counts().iter().map(|count| count.max).collect();
        let views = all.iter().zip(0..).map(|(&(view, is_shared), place)| {
            let mut strided = Strided::new(place, self.graph[view.value].dtype, view, &most);
            if !is_shared {
                strided.lens[MAX_RANK - view.shape.len()] = 1;
            }
            strided
        });

        for Call { file, name, threads, views, more } in plain::calls(node, views.collect()) {
            let mut arguments: Vec<_> =
                views.iter().map(|strided| self.view(strided, all[strided.address as usize])).collect();
            arguments.extend(more.iter().map(|more| match more {
                Argument::Guard => format!(
                    "Guard{{fault, first_node + {number}, {}}}",
                    node.picks().map_or(0, |picks| picks.1.max())
                ),
                Argument::Float(number) => format!("__uint_as_float({:#x})", number.to_bits()),
                Argument::Flag(flag) => flag.to_string(),
                Argument::Scratch | Argument::Window(_) | Argument::Count(_) => {
                    unreachable!("such a node is not fused")
                }
            }));
            let (width, is_norm) =
                (views[0].len(0), matches!(node.op, Op::RmsNorm { .. } | Op::LayerNorm { .. }));
            if is_norm && threads == WARP && width >= WIDE_ROW {
                _ = writeln!(self.body, "    wide_{name}<{width}>({});", arguments.join(", "));
                continue;
            }
            if !self.files.contains(&file) {
                self.files.push(file);
            }
            _ = writeln!(
                self.body,
                "    RUN({threads}, {}, {name}({}));",
                self.busy % self.threads,
                arguments.join(", ")
            );
            self.busy += threads.next_multiple_of(WARP);
        }
    }

    fn view(
        &mut self,
        Strided { offset, strides, lens, dtype, .. }: &Strided,
        (view, is_shared): (&View, bool),
    ) -> String {
        let value = self.graph.owner(view.value);
        let number = self.values.iter().take_while(|&&known| known != value).count();
        if number == self.values.len() {
            self.values.push(value);
        }
        let stride = if is_shared { 0 } else { view.strides[0] };
        let [strides, lens] = [strides.map(|stride| stride.to_string()), lens.map(|len| len.to_string())]
            .map(|items| items.join(", "));
        format!(
            "View{{value_{number}, {offset} + token * {stride}, {{{strides}}}, {{{lens}}}, Type({dtype})}}"
        )
    }

    /// It first ends the `Thread` that `fused.cu` begins.
    fn kernel(&self) -> String {
        let values: String = (0..self.values.len()).map(|number| format!(", Byte* value_{number}")).collect();
        format!(
            "}};\n\nTUNED_KERNEL(THREADS / LANES, 1) fused(int* fault, int first_node{values}) {{\n    \
             allow_next_kernel();\n    wait_for_earlier_kernels();\n    const Long token = blockIdx.x;\n{}}}\n",
            self.body
        )
    }
}
