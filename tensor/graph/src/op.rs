//! The operations that a node can perform.

/// What a node computes. Operands are listed in order, and are `F32` unless said otherwise.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    /// `x`, of any type, as contiguous `F32`.
    Copy,
    /// `a` followed by `b` along the last axis.
    Concat,
    /// The rows of `table` (any type) at `indices` (`I32`).
    Gather,
    /// A function of each element of `x`.
    Unary(Unary),
    /// A function of each pair of elements of `a` and `b`.
    Binary(Binary),
    /// The last axis of `x` folded to length 1.
    Reduce(Reduce),
    /// `x · weightᵀ`, for a stored weight of any type.
    Linear,
    /// The next version of `pages` (state), with `rows` stored at `slots` (`I32`).
    WriteRows,
    /// Attention of `queries` over `keys` and `values` (state), through `spans` and `page_table` (`I32`).
    PagedAttention {
        /// What multiplies each dot product.
        scale: f32,
    },
    /// Each row of `x` over its root mean square, times `weight`.
    RmsNorm {
        /// What is added to the mean square.
        epsilon: f32,
    },
    /// Pairs of elements of `x` turned by the angles with these `cosines` and `sines`.
    Rope(Pairing),
    /// The activation of `gate`, times `up`.
    Glu(Activation),
}

impl Op {
    /// The name in errors and traces.
    pub fn name(self) -> &'static str {
        match self {
            Op::Copy => "copy",
            Op::Concat => "concat",
            Op::Gather => "gather",
            Op::Unary(Unary::Cos) => "cos",
            Op::Unary(Unary::Sin) => "sin",
            Op::Unary(Unary::Rsqrt) => "rsqrt",
            Op::Unary(Unary::Silu) => "silu",
            Op::Binary(Binary::Add) => "add",
            Op::Binary(Binary::Sub) => "sub",
            Op::Binary(Binary::Mul) => "mul",
            Op::Reduce(Reduce::Sum) => "sum",
            Op::Linear => "linear",
            Op::WriteRows => "write_rows",
            Op::PagedAttention { .. } => "paged_attention",
            Op::RmsNorm { .. } => "rms_norm",
            Op::Rope(_) => "rope",
            Op::Glu(_) => "glu",
        }
    }

    /// Whether the op is defined by a decomposition into simpler ones.
    pub fn is_composite(self) -> bool {
        matches!(self, Op::RmsNorm { .. } | Op::Rope(_) | Op::Glu(_))
    }

    /// Whether the result may take the memory of the first operand. Every kernel for such an op must allow it.
    pub fn may_run_in_place(self) -> bool {
        matches!(self, Op::Unary(_) | Op::Binary(_) | Op::RmsNorm { .. } | Op::Rope(_) | Op::Glu(_))
    }
}

/// A function of one number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unary {
    /// The cosine.
    Cos,
    /// The sine.
    Sin,
    /// `1 / √x`.
    Rsqrt,
    /// `x / (1 + e⁻ˣ)`.
    Silu,
}

/// A function of two numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    /// `a + b`.
    Add,
    /// `a - b`.
    Sub,
    /// `a * b`.
    Mul,
}

/// A fold over an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduce {
    /// The sum.
    Sum,
}

/// The function that gates a GLU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    /// Makes it SwiGLU.
    Silu,
}

/// Which elements RoPE turns together, among the first `2n` of a head.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pairing {
    /// `2i` with `2i + 1`, as in GGUF's llama.
    Adjacent,
    /// `i` with `i + n`, as in GPT-NeoX.
    Halves,
}
