//! What each elementwise op does to a run of elements, in place. The compiler vectorises these loops.

use kvern_graph::{Activation, Binary, Unary};

use crate::simd::{Isa, math, vectorised};

/// Sets each element of `x` to the expression, in which the named rows stand for their own elements.
macro_rules! update {
    (|$x:ident $(, $other:ident)*| $value:expr) => {{
        $(let $other = &$other[..$x.len()];)*
        for index in 0..$x.len() {
            $x[index] = {
                let $x = $x[index];
                $(let $other = $other[index];)*
                $value
            };
        }
    }};
}
pub(super) use update;

pub fn unary<I: Isa>(isa: I, function: Unary, x: &mut [f32]) {
    vectorised!(isa, {
        match function {
            Unary::Abs => update!(|x| x.abs()),
            Unary::Sign => update!(|x| if x == 0.0 { 0.0 } else { x.signum() }),
            Unary::Floor => update!(|x| x.floor()),
            Unary::Sqrt => update!(|x| x.sqrt()),
            Unary::Rsqrt => update!(|x| x.sqrt().recip()),
            Unary::Exp => update!(|x| math::unbounded_exp::<I>(x)),
            Unary::Log => update!(|x| x.ln()),
            Unary::Sin => update!(|x| x.sin()),
            Unary::Cos => update!(|x| x.cos()),
            Unary::Tanh => update!(|x| math::tanh::<I>(x)),
            Unary::Erf => update!(|x| math::erf::<I>(x)),
            Unary::Sigmoid => update!(|x| math::gated::<I>(1.0, x)),
            Unary::Softplus => update!(|x| math::larger(x, 0.0) + (-x.abs()).exp().ln_1p()),
            Unary::Relu => update!(|x| if x <= 0.0 { 0.0 } else { x }),
            Unary::Silu => update!(|x| math::gated::<I>(x, x)),
            Unary::Gelu => update!(|x| math::gelu::<I>(x)),
            Unary::GeluTanh => update!(|x| math::gelu_tanh::<I>(x)),
            Unary::Detach => {}
        }
    });
}

pub fn binary<I: Isa>(isa: I, function: Binary, a: &mut [f32], b: &[f32]) {
    vectorised!(isa, {
        match function {
            Binary::Add => update!(|a, b| a + b),
            Binary::Sub => update!(|a, b| a - b),
            Binary::Mul => update!(|a, b| a * b),
            Binary::Div => update!(|a, b| a / b),
            Binary::Pow => update!(|a, b| a.powf(b)),
            Binary::Max => update!(|a, b| math::larger(a, b)),
            Binary::Min => update!(|a, b| math::smaller(a, b)),
            Binary::Less => update!(|a, b| f32::from(a < b)),
            Binary::Equal => update!(|a, b| f32::from(a == b)),
        }
    });
}

pub fn scale<I: Isa>(isa: I, factor: f32, x: &mut [f32]) {
    vectorised!(isa, update!(|x| x * factor));
}

pub fn select<I: Isa>(isa: I, x: &mut [f32], condition: &[f32], otherwise: &[f32]) {
    vectorised!(isa, update!(|x, condition, otherwise| if condition != 0.0 { x } else { otherwise }));
}

pub fn glu<I: Isa>(isa: I, activation: Activation, gate: &mut [f32], up: &[f32]) {
    unary(isa, activation.into(), gate);
    binary(isa, Binary::Mul, gate, up);
}
