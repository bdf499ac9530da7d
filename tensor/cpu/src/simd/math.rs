//! Scalar functions with no branches or calls, so that a loop over them vectorises, and its body and
//! its tail give the same bits.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, LOG2_E};

use kvern_graph::GELU_TANH;

use super::{Isa, LANES};

/// Adding this rounds a small number to the nearest integer, which is left in the low bits.
pub const ROUNDER: f32 = (3 << 22) as f32;

#[inline(always)]
pub fn mul_add<I: Isa>(a: f32, b: f32, c: f32) -> f32 {
    if I::FUSED { a.mul_add(b, c) } else { a * b + c }
}

/// The coefficients start with the highest power's.
#[inline(always)]
fn polynomial<I: Isa>(coefficients: &[f32], x: f32) -> f32 {
    let mut sum = coefficients[0];
    for &coefficient in &coefficients[1..] {
        sum = mul_add::<I>(sum, x, coefficient);
    }
    sum
}

/// `eˣ` within two units in the last place. It is 0 below −87 and stops growing at 88; NaN stays NaN.
#[inline(always)]
pub fn exp<I: Isa>(x: f32) -> f32 {
    // ln 2 in two parts, of which the first times any exponent is exact.
    const PARTS: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    const TAYLOR: [f32; 8] = [1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];

    let bounded = x.clamp(-87.0, 88.0);
    let rounded = mul_add::<I>(bounded, LOG2_E, ROUNDER);
    let exponent = rounded - ROUNDER;
    let rest = mul_add::<I>(exponent, -PARTS[1], mul_add::<I>(exponent, -PARTS[0], bounded));
    let power = f32::from_bits(rounded.to_bits().wrapping_add(127) << 23);
    if x < -87.0 { 0.0 } else { polynomial::<I>(&TAYLOR, rest) * power }
}

/// `eˣ` for `x ≤ 0`, with an absolute error under 3e-7, in half the work. It is 0 from −88 down; NaN stays NaN.
#[inline(always)]
pub fn exp_of_negative<I: Isa>(x: f32) -> f32 {
    // The least relative error from `2ˣ` between −½ and ½, given that 0 maps to 1.
    const MINIMAX: [f32; 6] = [0.001_326_473_7, 0.009_671_517, 0.055_507_336, 0.240_222_42, LN_2, 1.0];
    // Its low bits are the exponent's bias.
    const BIASED: f32 = ROUNDER + 127.0;

    let bounded = if x < -88.0 { -88.0 } else { x };
    let rounded = mul_add::<I>(bounded, LOG2_E, BIASED);
    let rest = mul_add::<I>(bounded, LOG2_E, BIASED - rounded);
    polynomial::<I>(&MINIMAX, rest) * f32::from_bits(rounded.to_bits() << 23)
}

/// `eˣ` over the whole range of `f32`.
#[inline(always)]
pub fn unbounded_exp<I: Isa>(x: f32) -> f32 {
    let root = exp::<I>(0.5 * x);
    root * root
}

/// `x` times the logistic function of `gate`.
#[inline(always)]
pub fn gated<I: Isa>(x: f32, gate: f32) -> f32 {
    (if gate < -88.0 { x * 0.0 } else { x }) / (1.0 + exp::<I>(-gate))
}

#[inline(always)]
pub fn tanh<I: Isa>(x: f32) -> f32 {
    const TAYLOR: [f32; 5] = [62.0 / 2835.0, -17.0 / 315.0, 2.0 / 15.0, -1.0 / 3.0, 1.0];
    let far = (1.0 - 2.0 / (exp::<I>(2.0 * x.abs()) + 1.0)).copysign(x);
    if x.abs() < 0.3 { x * polynomial::<I>(&TAYLOR, x * x) } else { far }
}

/// `1 − erf(x)` for `x ≥ 0`, within 1.5e-7: formula 7.1.26 of Abramowitz and Stegun.
#[inline(always)]
fn erf_tail<I: Isa>(x: f32) -> f32 {
    const SERIES: [f32; 6] = [1.061_405_4, -1.453_152, 1.421_413_8, -0.284_496_72, 0.254_829_6, 0.0];
    polynomial::<I>(&SERIES, mul_add::<I>(0.327_591_1, x, 1.0).recip()) * exp::<I>(-x * x)
}

#[inline(always)]
pub fn erf<I: Isa>(x: f32) -> f32 {
    const TAYLOR: [f32; 5] = [1.0 / 216.0, -1.0 / 42.0, 0.1, -1.0 / 3.0, 1.0];
    let far = (1.0 - erf_tail::<I>(x.abs())).copysign(x);
    if x.abs() < 0.4 { FRAC_2_SQRT_PI * x * polynomial::<I>(&TAYLOR, x * x) } else { far }
}

#[inline(always)]
pub fn gelu<I: Isa>(x: f32) -> f32 {
    let tail = 0.5 * erf_tail::<I>(x.abs() * FRAC_1_SQRT_2);
    x * if x < 0.0 { tail } else { 1.0 - tail }
}

#[inline(always)]
pub fn gelu_tanh<I: Isa>(x: f32) -> f32 {
    gated::<I>(x, x * mul_add::<I>(x * x, 2.0 * GELU_TANH[1], 2.0 * GELU_TANH[0]))
}

/// NaN if either is.
#[inline(always)]
pub fn larger(a: f32, b: f32) -> f32 {
    if (b > a) | b.is_nan() { b } else { a }
}

/// NaN if either is.
#[inline(always)]
pub fn smaller(a: f32, b: f32) -> f32 {
    if (b < a) | b.is_nan() { b } else { a }
}

/// Folds `map` of the values lane by lane, and then the lanes pairwise.
#[inline(always)]
pub fn reduce(values: &[f32], start: f32, map: impl Fn(f32) -> f32, fold: impl Fn(f32, f32) -> f32) -> f32 {
    let mut lanes = [start; LANES];
    let (vectors, tail) = values.as_chunks::<LANES>();
    for vector in vectors {
        for lane in 0..LANES {
            lanes[lane] = fold(lanes[lane], map(vector[lane]));
        }
    }
    // Seeing the steps below, the compiler would use narrower vectors in the loop above.
    let mut lanes = std::hint::black_box(lanes);
    for width in [8, 4, 2, 1] {
        for lane in 0..width {
            lanes[lane] = fold(lanes[lane], lanes[lane + width]);
        }
    }
    tail.iter().fold(lanes[0], |result, &value| fold(result, map(value)))
}

/// Sums in blocks, so that a sum of any length stays accurate.
#[inline(always)]
pub fn sum(values: &[f32]) -> f32 {
    let mut total = 0.0;
    for block in values.chunks(1 << 12) {
        total += f64::from(reduce(block, 0.0, |x| x, |a, b| a + b));
    }
    total as f32
}

#[inline(always)]
pub fn sum_of_squares(values: &[f32]) -> f32 {
    reduce(values, 0.0, |x| x * x, |a, b| a + b)
}

#[inline(always)]
pub fn dot<I: Isa>(a: &[f32], b: &[f32]) -> f32 {
    let (mut lanes, (whole, tail)) = ([0.0; LANES], a.as_chunks::<LANES>());
    for (a, b) in whole.iter().zip(b.as_chunks::<LANES>().0) {
        for lane in 0..LANES {
            lanes[lane] = mul_add::<I>(a[lane], b[lane], lanes[lane]);
        }
    }
    let rest = tail.iter().zip(&b[whole.len() * LANES..]);
    rest.fold(reduce(&lanes, 0.0, |x| x, |a, b| a + b), |sum, (&a, &b)| mul_add::<I>(a, b, sum))
}

/// The largest value that is not NaN.
#[inline(always)]
pub fn max(values: &[f32]) -> f32 {
    reduce(values, f32::NEG_INFINITY, |x| x, |a, b| if b > a { b } else { a })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::Portable;

    #[test]
    fn exp_is_accurate_and_keeps_nan() {
        for step in -87_000..88_000 {
            let x = step as f32 / 1000.0;
            let error = f64::from(exp::<Portable>(x)) / f64::from(x).exp() - 1.0;
            assert!(error.abs() < 2.0 * f64::from(f32::EPSILON), "{x}: {error}");
        }
        assert_eq!([0.0, f32::NEG_INFINITY].map(exp::<Portable>), [1.0, 0.0]);
        assert!(exp::<Portable>(f32::NAN).is_nan());
    }

    #[test]
    fn the_cheaper_exp_is_accurate_beside_its_largest_value() {
        for step in -100_000..0 {
            let x = step as f32 / 1000.0;
            let error = f64::from(exp_of_negative::<Portable>(x)) - f64::from(x).exp();
            assert!(
                error.abs() < 3e-7 && (x < -80.0 || error.abs() < 1e-5 * f64::from(x).exp()),
                "{x}: {error}"
            );
        }
        assert_eq!([0.0, -88.0, f32::NEG_INFINITY].map(exp_of_negative::<Portable>), [1.0, 0.0, 0.0]);
        assert!(exp_of_negative::<Portable>(f32::NAN).is_nan());
    }
}
