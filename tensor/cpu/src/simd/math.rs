//! Scalar functions with no branches or calls, so that a loop over them vectorises, and its body and
//! its tail give the same bits.

use super::{Isa, LANES};

/// Adding this rounds a small number to the nearest integer, which is left in the low bits.
pub const ROUNDER: f32 = (3 << 22) as f32;

#[inline(always)]
pub fn mul_add<I: Isa>(a: f32, b: f32, c: f32) -> f32 {
    if I::FUSED { a.mul_add(b, c) } else { a * b + c }
}

/// `eˣ` within two units in the last place. It is 0 below −87 and stops growing at 88; NaN stays NaN.
#[inline(always)]
pub fn exp<I: Isa>(x: f32) -> f32 {
    // ln 2 in two parts, of which the first times any exponent is exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    const TAYLOR: [f32; 7] = [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];

    let bounded = x.clamp(-87.0, 88.0);
    let rounded = mul_add::<I>(bounded, std::f32::consts::LOG2_E, ROUNDER);
    let exponent = rounded - ROUNDER;
    let rest = mul_add::<I>(exponent, -LN_2[1], mul_add::<I>(exponent, -LN_2[0], bounded));
    let mut series = 1.0 / 5040.0;
    for coefficient in TAYLOR {
        series = mul_add::<I>(series, rest, coefficient);
    }
    let power = f32::from_bits(rounded.to_bits().wrapping_add(127) << 23);
    if x < -87.0 { 0.0 } else { series * power }
}

#[inline(always)]
pub fn silu<I: Isa>(x: f32) -> f32 {
    x / (1.0 + exp::<I>(-x))
}

/// Folds `map` of the values lane by lane, and then the lanes pairwise.
#[inline(always)]
fn reduce(values: &[f32], start: f32, map: impl Fn(f32) -> f32, fold: impl Fn(f32, f32) -> f32) -> f32 {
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

#[inline(always)]
pub fn sum(values: &[f32]) -> f32 {
    reduce(values, 0.0, |x| x, |a, b| a + b)
}

#[inline(always)]
pub fn sum_of_squares(values: &[f32]) -> f32 {
    reduce(values, 0.0, |x| x * x, |a, b| a + b)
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
}
