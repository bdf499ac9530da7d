//! The constants that choose among the functions of an op. Their numbers never change, and none is 0.

use kvern::{Activation, Pairing, Sliding, Tensor};

use crate::status::{Failure, Result};

/// A function of one number, `x`.
pub type kvern_unary_kind = u32;

/// The magnitude.
pub const KVERN_UNARY_ABS: kvern_unary_kind = 1;
/// -1, 0 or 1.
pub const KVERN_UNARY_SIGN: kvern_unary_kind = 2;
/// The greatest integer that is no larger.
pub const KVERN_UNARY_FLOOR: kvern_unary_kind = 3;
/// The square root.
pub const KVERN_UNARY_SQRT: kvern_unary_kind = 4;
/// `1 / sqrt(x)`.
pub const KVERN_UNARY_RSQRT: kvern_unary_kind = 5;
/// The exponential.
pub const KVERN_UNARY_EXP: kvern_unary_kind = 6;
/// The natural logarithm.
pub const KVERN_UNARY_LOG: kvern_unary_kind = 7;
/// The sine.
pub const KVERN_UNARY_SIN: kvern_unary_kind = 8;
/// The cosine.
pub const KVERN_UNARY_COS: kvern_unary_kind = 9;
/// The hyperbolic tangent.
pub const KVERN_UNARY_TANH: kvern_unary_kind = 10;
/// The error function.
pub const KVERN_UNARY_ERF: kvern_unary_kind = 11;
/// `1 / (1 + exp(-x))`.
pub const KVERN_UNARY_SIGMOID: kvern_unary_kind = 12;
/// `log(1 + exp(x))`.
pub const KVERN_UNARY_SOFTPLUS: kvern_unary_kind = 13;
/// `max(x, 0)`.
pub const KVERN_UNARY_RELU: kvern_unary_kind = 14;
/// `x / (1 + exp(-x))`.
pub const KVERN_UNARY_SILU: kvern_unary_kind = 15;
/// `x` times the probability that a standard normal variable is below it.
pub const KVERN_UNARY_GELU: kvern_unary_kind = 16;
/// GELU's approximation by a hyperbolic tangent.
pub const KVERN_UNARY_GELU_TANH: kvern_unary_kind = 17;
/// The same number, through which no gradient flows.
pub const KVERN_UNARY_DETACH: kvern_unary_kind = 18;
/// `-x`.
pub const KVERN_UNARY_NEG: kvern_unary_kind = 19;

pub fn unary(x: Tensor, kind: kvern_unary_kind) -> Result<Tensor> {
    Ok(match kind {
        KVERN_UNARY_ABS => x.abs(),
        KVERN_UNARY_SIGN => x.sign(),
        KVERN_UNARY_FLOOR => x.floor(),
        KVERN_UNARY_SQRT => x.sqrt(),
        KVERN_UNARY_RSQRT => x.rsqrt(),
        KVERN_UNARY_EXP => x.exp(),
        KVERN_UNARY_LOG => x.log(),
        KVERN_UNARY_SIN => x.sin(),
        KVERN_UNARY_COS => x.cos(),
        KVERN_UNARY_TANH => x.tanh(),
        KVERN_UNARY_ERF => x.erf(),
        KVERN_UNARY_SIGMOID => x.sigmoid(),
        KVERN_UNARY_SOFTPLUS => x.softplus(),
        KVERN_UNARY_RELU => x.relu(),
        KVERN_UNARY_SILU => x.silu(),
        KVERN_UNARY_GELU => x.gelu(),
        KVERN_UNARY_GELU_TANH => x.gelu_tanh(),
        KVERN_UNARY_DETACH => x.detach(),
        KVERN_UNARY_NEG => -x,
        _ => return Err(Failure::unknown(kind, "kvern_unary_kind")),
    })
}

pub fn activation(kind: kvern_unary_kind) -> Result<Activation> {
    Ok(match kind {
        KVERN_UNARY_SILU => Activation::Silu,
        KVERN_UNARY_GELU => Activation::Gelu,
        KVERN_UNARY_GELU_TANH => Activation::GeluTanh,
        KVERN_UNARY_RELU => Activation::Relu,
        KVERN_UNARY_SIGMOID => Activation::Sigmoid,
        _ => return Err(Failure::unknown(kind, "activation of a GLU")),
    })
}

/// A function of two numbers, `a` and `b`.
pub type kvern_binary_kind = u32;

/// `a + b`.
pub const KVERN_BINARY_ADD: kvern_binary_kind = 1;
/// `a - b`.
pub const KVERN_BINARY_SUB: kvern_binary_kind = 2;
/// `a * b`.
pub const KVERN_BINARY_MUL: kvern_binary_kind = 3;
/// `a / b`.
pub const KVERN_BINARY_DIV: kvern_binary_kind = 4;
/// `a` to the power `b`.
pub const KVERN_BINARY_POW: kvern_binary_kind = 5;
/// The larger, or NaN if either is.
pub const KVERN_BINARY_MAXIMUM: kvern_binary_kind = 6;
/// The smaller, or NaN if either is.
pub const KVERN_BINARY_MINIMUM: kvern_binary_kind = 7;
/// 1 if `a < b`, and otherwise 0.
pub const KVERN_BINARY_LESS: kvern_binary_kind = 8;
/// 1 if `a > b`, and otherwise 0.
pub const KVERN_BINARY_GREATER: kvern_binary_kind = 9;
/// 1 if `a == b`, and otherwise 0.
pub const KVERN_BINARY_EQUAL: kvern_binary_kind = 10;

pub fn binary<'g>(a: Tensor<'g>, kind: kvern_binary_kind, b: Tensor<'g>) -> Result<Tensor<'g>> {
    Ok(match kind {
        KVERN_BINARY_ADD => a + b,
        KVERN_BINARY_SUB => a - b,
        KVERN_BINARY_MUL => a * b,
        KVERN_BINARY_DIV => a / b,
        KVERN_BINARY_POW => a.pow(b),
        KVERN_BINARY_MAXIMUM => a.maximum(b),
        KVERN_BINARY_MINIMUM => a.minimum(b),
        KVERN_BINARY_LESS => a.less(b),
        KVERN_BINARY_GREATER => a.greater(b),
        KVERN_BINARY_EQUAL => a.equal(b),
        _ => return Err(Failure::unknown(kind, "kvern_binary_kind")),
    })
}

/// A fold of many numbers. A NaN always reaches the result.
pub type kvern_reduce_kind = u32;

/// The sum.
pub const KVERN_REDUCE_SUM: kvern_reduce_kind = 1;
/// The mean.
pub const KVERN_REDUCE_MEAN: kvern_reduce_kind = 2;
/// The largest element.
pub const KVERN_REDUCE_MAX: kvern_reduce_kind = 3;
/// The smallest element.
pub const KVERN_REDUCE_MIN: kvern_reduce_kind = 4;

pub fn reduce(x: Tensor, kind: kvern_reduce_kind, axis: usize) -> Result<Tensor> {
    Ok(match kind {
        KVERN_REDUCE_SUM => x.sum(axis),
        KVERN_REDUCE_MEAN => x.mean(axis),
        KVERN_REDUCE_MAX => x.max(axis),
        KVERN_REDUCE_MIN => x.min(axis),
        _ => return Err(Failure::unknown(kind, "kvern_reduce_kind")),
    })
}

/// A fold under a window.
pub type kvern_pool_kind = u32;

/// The largest element under the window. Padding never wins.
pub const KVERN_POOL_MAX: kvern_pool_kind = 1;
/// The mean under the window. Padding counts as zeros.
pub const KVERN_POOL_AVERAGE: kvern_pool_kind = 2;

pub fn pool(x: Tensor, kind: kvern_pool_kind, size: [usize; 2], sliding: Sliding<2>) -> Result<Tensor> {
    Ok(match kind {
        KVERN_POOL_MAX => x.max_pool(size, sliding),
        KVERN_POOL_AVERAGE => x.average_pool(size, sliding),
        _ => return Err(Failure::unknown(kind, "kvern_pool_kind")),
    })
}

/// Which elements RoPE turns together, among the first 2n of a head.
pub type kvern_pairing = u32;

/// `2i` with `2i + 1`, as in GGUF's llama.
pub const KVERN_PAIRING_ADJACENT: kvern_pairing = 1;
/// `i` with `i + n`, as in GPT-NeoX.
pub const KVERN_PAIRING_HALVES: kvern_pairing = 2;

pub fn pairing(kind: kvern_pairing) -> Result<Pairing> {
    Ok(match kind {
        KVERN_PAIRING_ADJACENT => Pairing::Adjacent,
        KVERN_PAIRING_HALVES => Pairing::Halves,
        _ => return Err(Failure::unknown(kind, "kvern_pairing")),
    })
}
