//! Plain arrays, which the compiler vectorises with whatever every processor of the target has.

use bytemuck::cast;

use super::{Isa, LANES, math};

#[derive(Clone, Copy, Debug)]
pub struct Portable;

/// Evaluates the body on each lane of the named vectors.
macro_rules! each {
    (|$($vector:ident),*| $body:expr) => {{
        let mut lanes = [Default::default(); LANES];
        for (index, lane) in lanes.iter_mut().enumerate() {
            $(let $vector = $vector[index];)*
            *lane = $body;
        }
        lanes
    }};
}

/// Inlines each method.
macro_rules! inlined {
    ($($method:item)*) => { $(#[inline(always)] $method)* };
}

impl Isa for Portable {
    type Floats = [f32; LANES];
    type Ints = [i32; LANES];

    const FUSED: bool = cfg!(any(target_arch = "aarch64", target_feature = "fma"));

    #[inline(never)]
    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    inlined! {
        fn f16_to_floats(self, halves: [u16; LANES]) -> Self::Floats {
            each!(|halves| f16_to_f32(halves))
        }
        fn bf16_to_floats(self, halves: [u16; LANES]) -> Self::Floats {
            each!(|halves| f32::from_bits(u32::from(halves) << 16))
        }
        fn ints_to_floats(self, a: Self::Ints) -> Self::Floats {
            each!(|a| a as f32)
        }
        fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats {
            each!(|a, b| a * b)
        }
        fn mul_add(self, a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats {
            each!(|a, b, c| math::mul_add::<Self>(a, b, c))
        }
        fn add(self, a: Self::Ints, b: Self::Ints) -> Self::Ints {
            each!(|a, b| a.wrapping_add(b))
        }
        fn and(self, a: Self::Ints, b: Self::Ints) -> Self::Ints {
            each!(|a, b| a & b)
        }
        fn xor(self, a: Self::Ints, b: Self::Ints) -> Self::Ints {
            each!(|a, b| a ^ b)
        }
        fn shift_left(self, a: Self::Ints, bits: usize) -> Self::Ints {
            each!(|a| a << bits)
        }
        fn shift_right(self, a: Self::Ints, bits: usize) -> Self::Ints {
            each!(|a| (a as u32 >> bits) as i32)
        }
        fn dot(self, sum: Self::Ints, unsigned: Self::Ints, signed: Self::Ints) -> Self::Ints {
            let (unsigned, signed): ([[u8; 4]; LANES], [[i8; 4]; LANES]) = (cast(unsigned), cast(signed));
            let mut sum = sum;
            for byte in 0..4 {
                let products = each!(|unsigned, signed| i16::from(unsigned[byte]) * i16::from(signed[byte]));
                sum = each!(|sum, products| sum.wrapping_add(products.into()));
            }
            sum
        }
        fn multiplier(self, bytes: Self::Ints, byte: usize) -> Self::Ints {
            each!(|bytes| bytes << (24 - 8 * byte) >> 24)
        }
        fn scale_sum(self, sum: Self::Ints, multiplier: Self::Ints) -> Self::Ints {
            each!(|sum, multiplier| sum.wrapping_mul(multiplier))
        }
        fn dot_halves(self, total: Self::Ints, a: Self::Ints, b: Self::Ints) -> Self::Ints {
            let (a, b): ([[i16; 2]; LANES], [[i16; 2]; LANES]) = (cast(a), cast(b));
            let products = each!(|a, b| i32::from(a[0]) * i32::from(b[0]) + i32::from(a[1]) * i32::from(b[1]));
            self.add(total, products)
        }
    }
}

/// Needs no branches, so that it vectorises.
#[inline(always)]
fn f16_to_f32(half: u16) -> f32 {
    let (sign, magnitude) = (u32::from(half & 0x8000) << 16, u32::from(half & 0x7fff));
    let bits = match magnitude {
        0..0x0400 => (magnitude as i32 as f32 / (1 << 24) as f32).to_bits(),
        0x7c00.. => magnitude << 13 | 0x7f80_0000,
        _ => (magnitude << 13) + ((127 - 15) << 23),
    };
    f32::from_bits(sign | bits)
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_half_widens_exactly() {
        for bits in 0..=u16::MAX {
            let (found, expected) = (super::f16_to_f32(bits), half::f16::from_bits(bits).to_f32());
            assert!(
                found.to_bits() == expected.to_bits() || found.is_nan() && expected.is_nan(),
                "{bits:#x}"
            );
        }
    }
}
