//! The operations that a node can perform.

use crate::{Activation, Binary, Pairing, Pooling, Reduce, Unary, Window};

/// What a node computes. Operands are listed in order, and are `F32` unless said otherwise.
///
/// An op that writes state takes it as its first operands, and its first results are the next versions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    /// `x`, of any type, in row-major order and the type of the result.
    Copy,
    /// Two or three operands, one after another.
    Concat {
        /// The axis that grows.
        axis: usize,
    },
    /// This number in the shape of `x`.
    Fill(f32),
    /// 0, 1, 2 and so on, as `I32`.
    Iota,
    /// The rows of `table` (any type) at `indices` (`I32`, one to a row).
    Gather,
    /// `base`, with each of `rows` added to its row at `indices` (`I32`, one to a row), which come second.
    ScatterAdd,
    /// The elements of each row of `x` at that row of `indices` (`I32`).
    Take,
    /// Rows of zeros, with each element of `x` added at its element of `indices` (`I32`).
    Spread {
        /// The length of a row of the result.
        len: usize,
    },
    /// `x` times this number.
    Scale(f32),
    /// A function of each element of `x`.
    Unary(Unary),
    /// A function of each pair of elements of `a` and `b`.
    Binary(Binary),
    /// `a` where `condition` is not zero, and `b` elsewhere.
    Select,
    /// `x` with one axis folded to length 1.
    Reduce {
        /// The fold.
        kind: Reduce,
        /// The axis.
        axis: usize,
    },
    /// The positions (`I32`) of the largest elements of each row of `x`, largest first.
    TopK,
    /// `x · weightᵀ`, for a stored weight of any type.
    Linear,
    /// Each row of `x` times the transposed matrix of `weights` that `experts` (`I32`, one to a row) picks.
    ExpertLinear,
    /// The matmul of the matrices in the last two axes of `a` and `b`.
    Matmul,
    /// What each position of a window covers in the planes of `x`.
    Im2col(Window),
    /// Planes that sum `patches` where `Im2col` would have taken them from.
    Col2im(Window),
    /// Each position of a window on the planes of `x`, folded to a number.
    Pool(Pooling, Window),
    /// Planes like `x`'s, with each of `pooled` added where its window's first maximum lies in `x`.
    Unpool(Window),
    /// `pages` (state) with `rows` stored at `slots` (`I32`).
    WriteRows,
    /// `state` replaced by `x`.
    Assign,
    /// Attention of `queries` over `keys` and `values` (state), through `spans` and `page_table` (`I32`),
    /// perhaps with `sinks` or a `mask` (`I32`). The values may be a view of the first columns of the keys.
    PagedAttention {
        /// What multiplies each dot product.
        scale: f32,
        /// What scores approach as they grow.
        soft_cap: Option<f32>,
        /// If there is a mask, the positions that each of its bits stands for.
        block_len: Option<usize>,
    },
    /// A mask (`I32`) of the blocks of positions whose `keys` (state) best match `queries`, through `spans` and
    /// `page_table` (`I32`).
    SelectBlocks {
        /// The positions in a block.
        block_len: usize,
        /// The most whole blocks that a row selects.
        kept: usize,
    },
    /// With `history` (state) and `slots` (`I32`), the convolution of `x` with `weight` over earlier rows.
    CausalConv,
    /// With `memory` (state) and `slots` (`I32`), the gated delta rule on `queries`, `keys`, `values`,
    /// `log_decays` and `strengths`.
    DeltaRule,
    /// The same without the correction by what a key recalls, which is Mamba-2's recurrence.
    SelectiveScan,
    /// Each row of `x` over its root mean square, times `weight`.
    RmsNorm {
        /// What is added to the mean square.
        epsilon: f32,
    },
    /// Each row of `x` less its mean and over its deviation, times `weight`, plus `bias`.
    LayerNorm {
        /// What is added to the variance.
        epsilon: f32,
    },
    /// The exponentials of each row of `x` over their sum.
    Softmax,
    /// Pairs of elements of `x` turned by the angles with these `cosines` and `sines`.
    Rope(Pairing),
    /// The activation of `gate`, times `up`.
    Glu(Activation),
    /// Attention of `queries` over `keys` and `values`, perhaps with a `mask` added to the scores.
    Attention {
        /// What multiplies each dot product.
        scale: f32,
    },
    /// The weights and the positions (`I32`) of the likeliest experts in each row of `logits`.
    Route {
        /// Whether the weights of the chosen experts sum to 1.
        normalized: bool,
    },
    /// Minus the log-probability that each row of `logits` gives its one of `labels` (`I32`).
    CrossEntropy,
    /// A `parameter` and the running `mean` and `mean_square` (all state) of its `gradient`, after a step at
    /// `rate`. Last come the two numbers by which those means are divided, since they start from zero.
    AdamW(crate::AdamW),
}

impl Op {
    /// The name in errors and traces.
    pub fn name(self) -> &'static str {
        match self {
            Op::Copy => "copy",
            Op::Concat { .. } => "concat",
            Op::Fill(_) => "fill",
            Op::Iota => "iota",
            Op::Gather => "gather",
            Op::ScatterAdd => "scatter_add",
            Op::Take => "take",
            Op::Spread { .. } => "spread",
            Op::Scale(_) => "scale",
            Op::Unary(function) => function.name(),
            Op::Binary(function) => function.name(),
            Op::Select => "select",
            Op::Reduce { kind, .. } => kind.name(),
            Op::TopK => "top_k",
            Op::Linear => "linear",
            Op::ExpertLinear => "expert_linear",
            Op::Matmul => "matmul",
            Op::Im2col(_) => "im2col",
            Op::Col2im(_) => "col2im",
            Op::Pool(kind, _) => kind.name(),
            Op::Unpool(_) => "unpool",
            Op::WriteRows => "write_rows",
            Op::Assign => "assign",
            Op::PagedAttention { .. } => "paged_attention",
            Op::SelectBlocks { .. } => "select_blocks",
            Op::CausalConv => "causal_conv",
            Op::DeltaRule => "delta_rule",
            Op::SelectiveScan => "selective_scan",
            Op::RmsNorm { .. } => "rms_norm",
            Op::LayerNorm { .. } => "layer_norm",
            Op::Softmax => "softmax",
            Op::Rope(_) => "rope",
            Op::Glu(_) => "glu",
            Op::Attention { .. } => "attention",
            Op::Route { .. } => "route",
            Op::CrossEntropy => "cross_entropy",
            Op::AdamW(_) => "adamw",
        }
    }

    /// Whether the op is defined by a decomposition into simpler ones.
    pub fn is_composite(self) -> bool {
        use Op::*;
        matches!(self, RmsNorm { .. } | LayerNorm { .. } | Softmax | Rope(_) | Glu(_))
            || matches!(self, Attention { .. } | Route { .. } | CrossEntropy | AdamW(_))
    }

    /// Whether it multiplies by a stored weight, which is its second operand.
    pub fn is_weight_matmul(self) -> bool {
        matches!(self, Op::Linear | Op::ExpertLinear)
    }

    /// Whether it carries state from row to row. Its first operands are that state and its slots.
    pub fn is_recurrent(self) -> bool {
        matches!(self, Op::CausalConv | Op::DeltaRule | Op::SelectiveScan)
    }

    /// For an op that reads pages, which of its operands are the spans and the page table. The second is the keys.
    pub fn page_map(self) -> Option<[usize; 2]> {
        match self {
            Op::PagedAttention { .. } => Some([3, 4]),
            Op::SelectBlocks { .. } => Some([2, 3]),
            _ => None,
        }
    }

    /// Whether each element of the result comes from the same element of every operand.
    pub fn is_elementwise(self) -> bool {
        use Op::*;
        matches!(self, Fill(_) | Scale(_) | Unary(_) | Binary(_) | Select | Glu(_))
    }

    /// Whether the result may take the memory of the first operand. Every kernel for such an op must allow it.
    pub fn may_run_in_place(self) -> bool {
        use Op::*;
        self.is_elementwise()
            || matches!(self, RmsNorm { .. } | LayerNorm { .. } | Softmax | Rope(_) | ScatterAdd)
    }

    /// Whether the op can make or pass on a mask, so that −∞ in its result is no fault.
    pub fn may_hold_mask(self) -> bool {
        use Op::*;
        matches!(self, Copy | Concat { .. } | Gather | Take | Assign | Reduce { .. })
            || matches!(self, Fill(_) | Scale(_) | Unary(_) | Binary(_) | Select)
    }
}
