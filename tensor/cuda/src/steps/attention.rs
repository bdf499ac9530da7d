//! Shapes and launches flash attention.

use kvern_graph::{Graph, Node, Op};
use kvern_quant::DType;

use super::{FEW_TOKENS, Run};
use crate::driver::Context;
use crate::launch::Launch;
use crate::source::Module;

/// A warp holds its queries in registers.
const LONGEST_KEY: usize = 576;
/// The most blocks along the second axis of a grid.
const GRID_LIMIT: usize = 65535;

/// `Attention` in `attention.cu`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Attention {
    result: u64,
    operands: [u64; 6],
    partials: u64,
    counters: u64,
    tokens: i32,
    table_len: i32,
    scale: f32,
    cap: f32,
}

struct Sizes {
    heads: usize,
    kv_heads: usize,
    page_len: usize,
    key_dim: usize,
    value_dim: usize,
}

/// How the kernel for decoding divides a token's work.
struct Decoding {
    value_part: usize,
    /// The blocks that its heads and columns take.
    blocks: usize,
    /// The most blocks that share its span.
    shares: usize,
    partial_bytes: usize,
}

pub fn fits(graph: &Graph, node: &Node) -> bool {
    let (sizes, queries) = (Sizes::of(node), &node.inputs[0]);
    let is_narrow = |operand: usize| graph[node.inputs[operand].value].dtype != DType::F32;
    matches!(node.op, Op::PagedAttention { block_len: None, .. })
        && [1, 2].into_iter().all(is_narrow)
        && [sizes.key_dim, sizes.value_dim].iter().all(|dim| dim.is_multiple_of(8))
        && sizes.key_dim <= LONGEST_KEY
        && sizes.page_len.is_multiple_of(16)
        && queries.offset.is_multiple_of(4)
        && queries.shape[0].max() * sizes.group().div_ceil(64) <= GRID_LIMIT
}

pub fn scratch_bytes(context: &Context, node: &Node) -> usize {
    let Decoding { blocks, shares, partial_bytes, .. } = Sizes::of(node).decoding(context);
    FEW_TOKENS * blocks * shares * partial_bytes
}

pub fn launch(run: &Run, node: &Node) -> Launch {
    let Op::PagedAttention { scale, soft_cap, .. } = node.op else { unreachable!("the step is attention") };
    let (sizes, table) = (Sizes::of(node), &node.inputs[4].shape);
    let (tokens, sequences) = (node.inputs[0].shape[0].at(run.counts), table[0].at(run.counts));
    let dtype = |operand: usize| run.graph[node.inputs[operand].value].dtype;
    let module = |file: &'static str| {
        Module::tuned(&["tuned/attention", file])
            .define("HEADS", sizes.heads)
            .define("KV_HEADS", sizes.kv_heads)
            .define("PAGE_LEN", sizes.page_len)
            .define("KEY_TYPE", dtype(1))
            .define("KEY_DIM", sizes.key_dim)
            .define("VALUE_TYPE", dtype(2))
            .define("VALUE_DIM", sizes.value_dim)
            .define("VALUE_STRIDE", node.inputs[2].strides[2])
            .define("IS_CAPPED", soft_cap.is_some())
    };
    // Sequences that have only a few tokens each share too few keys to be worth a tile.
    let launch = if tokens <= FEW_TOKENS.max(4 * sequences) {
        sizes.decode(run.context, module("tuned/attention_decode"), tokens)
    } else {
        sizes.prefill(run.context, module("tuned/attention_prefill"), tokens, sequences)
    };
    launch.with(Attention {
        result: (run.address)(node.output()),
        operands: std::array::from_fn(|operand| node.inputs.get(operand).map_or(0, |view| run.start(view))),
        partials: run.scratch,
        counters: run.counters,
        tokens: tokens as i32,
        table_len: table[1].max() as i32,
        scale,
        cap: soft_cap.unwrap_or(0.0),
    })
}

impl Sizes {
    fn of(node: &Node) -> Self {
        let dim = |operand: usize, axis: usize| node.inputs[operand].shape[axis].max();
        Self {
            heads: dim(0, 1),
            kv_heads: dim(1, 1),
            page_len: dim(1, 2),
            key_dim: dim(1, 3),
            value_dim: dim(2, 3),
        }
    }

    fn group(&self) -> usize {
        self.heads / self.kv_heads
    }

    fn decoding(&self, context: &Context) -> Decoding {
        let value_part = self.value_dim.min(128);
        let blocks = self.kv_heads * self.group().div_ceil(8) * self.value_dim.div_ceil(value_part);
        let shares = (context.tuning.attention_blocks * context.card.multiprocessors / blocks).clamp(1, 64);
        Decoding { value_part, blocks, shares, partial_bytes: self.group().min(8) * 4 * (4 + value_part) }
    }

    fn decode(&self, context: &Context, module: Module, tokens: usize) -> Launch {
        let tuning = &context.tuning;
        let Decoding { value_part, blocks, shares, partial_bytes } = self.decoding(context);
        let warps = tuning.attention_warps.min(context.card.shared_bytes / partial_bytes);
        let shares = if tokens <= FEW_TOKENS { shares } else { (4 * shares / tokens).max(1) };
        let module = module
            .define("VALUE_PART", value_part)
            .define("WARPS", warps)
            .define("LEAST_TURNS", tuning.attention_turns);
        Launch::tuned(module, "attention_decode", [blocks, tokens, shares], warps)
            .sharing(warps * partial_bytes)
    }

    fn prefill(&self, context: &Context, module: Module, tokens: usize, sequences: usize) -> Launch {
        let (warps, value_part) =
            (context.tuning.flash_warps, self.value_dim.min(if self.key_dim <= 256 { 256 } else { 128 }));
        let row_bytes = |dim: usize| 2 * dim.next_multiple_of(16) + 16;
        let shared_bytes =
            |positions: usize| 2 * positions * (row_bytes(self.key_dim) + row_bytes(value_part));
        // Long heads leave few registers for scores.
        let mut positions =
            context.tuning.flash_positions.min(if self.key_dim + value_part <= 256 { 64 } else { 32 });
        while shared_bytes(positions) > context.card.shared_bytes {
            positions /= 2;
        }
        let module = module
            .define("VALUE_PART", value_part)
            .define("POSITIONS", positions)
            .define("WARPS", warps)
            .define("BLOCKS", 1);
        let heads = self.kv_heads * self.value_dim.div_ceil(value_part);
        let grid = [heads, (tokens * self.group()).div_ceil(16 * warps), sequences.min(16)];
        Launch::tuned(module, "attention_prefill", grid, warps).sharing(shared_bytes(positions))
    }
}
