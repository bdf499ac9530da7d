//! The gradient of each op that has a rule. Where a function has a kink or a tie, they choose as PyTorch does.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use kvern_quant::DType;

use crate::{Binary, GELU_TANH, Op, Pooling, Reduce, Tensor, Unary};

/// Whether the op's result does not change smoothly with any operand.
pub fn is_flat(op: Op) -> bool {
    matches!(op, Op::Fill(_) | Op::Binary(Binary::Less | Binary::Equal))
        || matches!(op, Op::Unary(Unary::Sign | Unary::Floor | Unary::Detach))
}

/// Whether a composite op has a rule for the `wanted` operands, which is far cheaper than its definition.
pub fn has_shortcut(op: Op, wanted: &[usize]) -> bool {
    matches!((op, wanted), (Op::Rope(_) | Op::Softmax, [0]))
}

/// What the gradient `g` of the result `y` gives one operand, or `None` if the op has no gradient.
pub fn share<'g>(
    op: Op,
    operands: &[Tensor<'g>],
    operand: usize,
    y: Tensor<'g>,
    g: Tensor<'g>,
) -> Option<Tensor<'g>> {
    let (x, builder) = (operands[0], g.builder);
    let len = |tensor: Tensor, axis: usize| tensor.shape()[axis].max();
    let indices = || operands[1].squeeze(operands[1].last_axis());
    Some(match (op, operand) {
        (Op::Copy, _) => match y.dtype() {
            DType::F32 => g,
            DType::F16 | DType::BF16 => g.cast(y.dtype()).float(),
            _ => return None,
        },
        (Op::Concat { axis }, _) => {
            let start = operands[..operand].iter().map(|&part| len(part, axis)).sum();
            g.slice(axis, start..start + len(operands[operand], axis))
        }
        (Op::Gather, _) => builder.full(x.shape(), 0.0).scatter_add(indices(), g),
        (Op::ScatterAdd, 0) => g,
        (Op::ScatterAdd, _) => g.gather(indices()),
        (Op::Take, _) => g.spread(operands[1], len(x, x.last_axis())),
        (Op::Spread { .. }, _) => g.take(operands[1]),
        (Op::Scale(factor), _) => g * factor,
        (Op::Unary(function), _) => unary(function, x, y, g),
        (Op::Binary(function), _) => binary(function, [x, operands[1]], operand, y, g),
        (Op::Select, 0) => operands[1].select(g, 0.0),
        (Op::Select, 1) => builder.full(g.shape(), 0.0),
        (Op::Select, _) => operands[1].select(0.0, g),
        (Op::Reduce { kind: Reduce::Sum, .. }, _) => g.broadcast(x.shape()),
        (Op::Reduce { kind: Reduce::Mean, axis }, _) => (g / len(x, axis) as f32).broadcast(x.shape()),
        (Op::Reduce { kind: Reduce::Max | Reduce::Min, axis }, _) => {
            let winners = x.equal(y);
            winners * (g / winners.sum(axis))
        }
        (Op::Softmax, _) => y * (g - (g * y).sum(y.last_axis())),
        (Op::Rope(_), 0) => {
            let backwards = [g, operands[1], (-operands[2].slice(1, 0..1)).broadcast(operands[2].shape())];
            builder.attempt("rope", || builder.compute(op, &backwards, x.shape()))
        }
        (Op::Linear, 0) => {
            operands[1].stored_transpose().map_or_else(|| g.matmul(operands[1]), |it| g.linear(it))
        }
        (Op::Linear, _) => g.transpose().matmul(x),
        (Op::Matmul, 0) => matmul_like(x, g, operands[1].transpose()),
        (Op::Matmul, _) => matmul_like(operands[1], x.transpose(), g),
        (Op::Im2col(window), _) => g.col2im(window.plane, window.sliding),
        (Op::Col2im(window), _) => g.im2col(window.size, window.sliding),
        (Op::Pool(Pooling::Average, window), _) => {
            let spread = (g / (window.size[0] * window.size[1]) as f32).unsqueeze(2).unsqueeze(2);
            spread.broadcast(window.patches(&x.shape())).col2im(window.plane, window.sliding)
        }
        (Op::Pool(Pooling::Max, window), _) => {
            builder.attempt("unpool", || builder.compute(Op::Unpool(window), &[x, g.dense()], x.shape()))
        }
        (Op::Unpool(_), 0) => builder.full(x.shape(), 0.0),
        (Op::Unpool(window), _) => {
            let taps = |planes: Tensor<'g>| {
                planes.im2col(window.size, window.sliding).permute(&[0, 1, 4, 5, 2, 3]).copy().join_axes(4)
            };
            let candidates = taps(builder.full(x.shape(), 1.0)).select(taps(x), f32::NEG_INFINITY);
            taps(g).take(candidates.argmax()).squeeze(4)
        }
        _ => return None,
    })
}

/// `a · b`, stored transposed if `like` is, which saves transposing it later.
fn matmul_like<'g>(like: Tensor<'g>, a: Tensor<'g>, b: Tensor<'g>) -> Tensor<'g> {
    match like.view().strides[..] {
        [.., 1, column_stride] if column_stride > 1 => b.transpose().matmul(a.transpose()).transpose(),
        _ => a.matmul(b),
    }
}

fn unary<'g>(function: Unary, x: Tensor<'g>, y: Tensor<'g>, g: Tensor<'g>) -> Tensor<'g> {
    // 1 − σ(x), which a subtraction would round to nothing where σ(x) nears 1.
    let complement = |x: Tensor<'g>| (-x).sigmoid();
    let slope = match function {
        Unary::Relu => return y.select(g, 0.0),
        Unary::Log => return g / x,
        Unary::Sqrt => return g * 0.5 / y,
        Unary::Abs => x.sign(),
        Unary::Rsqrt => y * y * y * -0.5,
        Unary::Exp => y,
        Unary::Sin => x.cos(),
        Unary::Cos => -x.sin(),
        Unary::Tanh => 1.0 - y * y,
        Unary::Erf => (-(x * x)).exp() * FRAC_2_SQRT_PI,
        Unary::Sigmoid => y * complement(x),
        Unary::Softplus => x.sigmoid(),
        Unary::Silu => x.sigmoid() + y * complement(x),
        Unary::Gelu => {
            let density = (x * x * -0.5).exp() * (0.5 * FRAC_1_SQRT_2 * FRAC_2_SQRT_PI);
            (x * FRAC_1_SQRT_2).erf() * 0.5 + 0.5 + x * density
        }
        Unary::GeluTanh => {
            let ([linear, cubic], square) = (GELU_TANH.map(|factor| 2.0 * factor), x * x);
            let inner = (square * cubic + linear) * x;
            inner.sigmoid() + y * complement(inner) * (square * (3.0 * cubic) + linear)
        }
        Unary::Sign | Unary::Floor | Unary::Detach => unreachable!("{} is flat", function.name()),
    };
    slope * g
}

fn binary<'g>(
    function: Binary,
    [a, b]: [Tensor<'g>; 2],
    operand: usize,
    y: Tensor<'g>,
    g: Tensor<'g>,
) -> Tensor<'g> {
    let [this, other] = if operand == 0 { [a, b] } else { [b, a] };
    match (function, operand) {
        (Binary::Add, _) | (Binary::Sub, 0) => g,
        (Binary::Sub, _) => -g,
        (Binary::Mul, _) => g * other,
        (Binary::Div, 0) => g / b,
        (Binary::Div, _) => -(g * y / b),
        // The slope is 0 for an exponent of 0, and for a base of 0 short of its pole. The plain formulas give NaN.
        (Binary::Pow, 0) => a.pow(b.select(b - 1.0, 0.0)) * b * g,
        (Binary::Pow, _) => a.select(a, 1.0 - b.less(0.0)).log() * y * g,
        (Binary::Max | Binary::Min, _) => this.equal(y) / (this.equal(other) + 1.0) * g,
        (Binary::Less | Binary::Equal, _) => unreachable!("{} is flat", function.name()),
    }
}
