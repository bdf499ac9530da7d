//! What each row-by-row op does to one row, in place. The compiler vectorises these loops.

use kvern_graph::{Activation, Binary, Pairing, Unary};

use crate::simd::{Isa, math};

/// Sets each element of `x` to the expression, in which the named rows stand for their own elements.
macro_rules! update {
    (|$x:ident $(, $other:ident)?| $value:expr) => {{
        $(let $other = &$other[..$x.len()];)?
        for index in 0..$x.len() {
            $x[index] = {
                let $x = $x[index];
                $(let $other = $other[index];)?
                $value
            };
        }
    }};
}

#[inline(always)]
pub fn unary<I: Isa>(function: Unary, x: &mut [f32]) {
    match function {
        Unary::Cos => update!(|x| x.cos()),
        Unary::Sin => update!(|x| x.sin()),
        Unary::Rsqrt => update!(|x| x.sqrt().recip()),
        Unary::Silu => update!(|x| math::silu::<I>(x)),
    }
}

#[inline(always)]
pub fn binary(function: Binary, a: &mut [f32], b: &[f32]) {
    match function {
        Binary::Add => update!(|a, b| a + b),
        Binary::Sub => update!(|a, b| a - b),
        Binary::Mul => update!(|a, b| a * b),
    }
}

#[inline(always)]
pub fn glu<I: Isa>(activation: Activation, gate: &mut [f32], up: &[f32]) {
    match activation {
        Activation::Silu => update!(|gate, up| math::silu::<I>(gate) * up),
    }
}

#[inline(always)]
pub fn rms_norm(epsilon: f32, x: &mut [f32], weight: &[f32]) {
    let scale = (math::sum_of_squares(x) / x.len() as f32 + epsilon).sqrt().recip();
    update!(|x, weight| x * scale * weight);
}

#[inline(always)]
pub fn rope(pairing: Pairing, x: &mut [f32], cosines: &[f32], sines: &[f32]) {
    let turn = |a: f32, b: f32, (cos, sin): (&f32, &f32)| (a * cos - b * sin, a * sin + b * cos);
    let angles = cosines.iter().zip(sines);
    match pairing {
        Pairing::Adjacent => {
            for ([a, b], angle) in x.as_chunks_mut().0.iter_mut().zip(angles) {
                (*a, *b) = turn(*a, *b, angle);
            }
        }
        Pairing::Halves => {
            let (firsts, seconds) = x.split_at_mut(cosines.len());
            for ((a, b), angle) in firsts.iter_mut().zip(seconds).zip(angles) {
                (*a, *b) = turn(*a, *b, angle);
            }
        }
    }
}
