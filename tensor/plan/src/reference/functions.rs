//! The functions of numbers.

use std::cmp::Ordering;
use std::f64::consts::FRAC_1_SQRT_2;

use kvern_graph::{Binary, GELU_TANH, Reduce, Unary};

pub fn unary(function: Unary, x: f64) -> f64 {
    match function {
        Unary::Abs => x.abs(),
        Unary::Sign if x == 0.0 => 0.0,
        Unary::Sign => x.signum(),
        Unary::Floor => x.floor(),
        Unary::Sqrt => x.sqrt(),
        Unary::Rsqrt => x.sqrt().recip(),
        Unary::Exp => x.exp(),
        Unary::Log => x.ln(),
        Unary::Sin => x.sin(),
        Unary::Cos => x.cos(),
        Unary::Tanh => x.tanh(),
        Unary::Erf => libm::erf(x),
        Unary::Sigmoid => 1.0 / (1.0 + (-x).exp()),
        Unary::Softplus => binary(Binary::Max, x, 0.0) + (-x.abs()).exp().ln_1p(),
        Unary::Relu => binary(Binary::Max, x, 0.0),
        Unary::Silu => x / (1.0 + (-x).exp()),
        Unary::Gelu => 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2),
        Unary::GeluTanh => {
            let [linear, cubic] = GELU_TANH.map(f64::from);
            0.5 * x * (1.0 + (linear * x + cubic * x.powi(3)).tanh())
        }
        Unary::Detach => x,
    }
}

pub fn binary(function: Binary, a: f64, b: f64) -> f64 {
    match function {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::Pow => a.powf(b),
        Binary::Max | Binary::Min if a.is_nan() || b.is_nan() => f64::NAN,
        Binary::Max => a.max(b),
        Binary::Min => a.min(b),
        Binary::Less => f64::from(a < b),
        Binary::Equal => f64::from(a == b),
    }
}

pub fn reduce(kind: Reduce, elements: &[f64]) -> f64 {
    let fold = |start: f64, function| elements.iter().fold(start, |a, &b| binary(function, a, b));
    match kind {
        Reduce::Sum => fold(0.0, Binary::Add),
        Reduce::Mean => fold(0.0, Binary::Add) / elements.len() as f64,
        Reduce::Max => fold(f64::NEG_INFINITY, Binary::Max),
        Reduce::Min => fold(f64::INFINITY, Binary::Min),
    }
}

/// The positions of the elements from largest to smallest, NaN first. Equal ones keep their order.
pub fn ranking(elements: &[f64]) -> Vec<usize> {
    let order = |a: f64, b: f64| -> Ordering { a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan())) };
    let mut positions: Vec<usize> = (0..elements.len()).collect();
    positions.sort_by(|&a, &b| order(elements[b], elements[a]));
    positions
}
