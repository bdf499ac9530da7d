//! The 128-bit vectors that every processor of a target has, such as SSE2's and NEON's.

use bytemuck::cast;
use wide::{f32x16, i16x32, i32x16, u8x16, u16x32, u32x16};

use super::{Isa, LANES};

#[derive(Clone, Copy, Debug)]
pub struct Portable;

impl Portable {
    pub fn detect() -> Option<Self> {
        Some(Self)
    }
}

/// Inlines each method.
macro_rules! inlined {
    ($($method:item)*) => { $(#[inline(always)] $method)* };
}

impl Isa for Portable {
    type Floats = f32x16;
    type Ints = i32x16;

    const NARROW_SUMS: bool = true;
    /// Arithmetic bounds it, not memory.
    const STREAMS: usize = 1;
    const UNROLLS: bool = false;
    const FUSED: bool = cfg!(any(target_arch = "aarch64", target_feature = "fma"));

    #[inline(never)]
    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    // SSE2 has no shuffle of bytes, and its stand-in is too long to repeat.
    #[cfg_attr(target_arch = "x86_64", inline(never))]
    #[cfg_attr(not(target_arch = "x86_64"), inline(always))]
    fn look_up(self, table: [u8; 16], indices: i32x16) -> i32x16 {
        cast(cast::<_, [u8x16; 4]>(indices).map(|indices| u8x16::from_array(table).shuffle(indices)))
    }

    inlined! {
        fn f16_to_floats(self, halves: [u16; LANES]) -> f32x16 {
            let mut floats = [0.0; LANES];
            for lane in 0..LANES {
                floats[lane] = f16_to_f32(halves[lane]);
            }
            cast(floats)
        }
        fn bf16_to_floats(self, halves: [u16; LANES]) -> f32x16 {
            cast(halves.map(|half| u32::from(half) << 16))
        }
        fn ints_to_floats(self, a: i32x16) -> f32x16 {
            a.round_float()
        }
        fn mul(self, a: f32x16, b: f32x16) -> f32x16 {
            a * b
        }
        fn mul_add(self, a: f32x16, b: f32x16, c: f32x16) -> f32x16 {
            a.mul_add(b, c)
        }
        fn add(self, a: i32x16, b: i32x16) -> i32x16 {
            a + b
        }
        fn and(self, a: i32x16, b: i32x16) -> i32x16 {
            a & b
        }
        fn xor(self, a: i32x16, b: i32x16) -> i32x16 {
            a ^ b
        }
        fn shift_left(self, a: i32x16, bits: usize) -> i32x16 {
            a << bits as u32
        }
        fn shift_right(self, a: i32x16, bits: usize) -> i32x16 {
            cast(cast::<_, u32x16>(a) >> bits as u32)
        }
        fn mul_ints(self, a: i32x16, b: i32x16) -> i32x16 {
            a * b
        }
        fn dot(self, sum: i32x16, unsigned: i32x16, signed: i32x16) -> i32x16 {
            let (sum, unsigned, signed): (i16x32, u16x32, i16x32) = (cast(sum), cast(unsigned), cast(signed));
            let (even, odd): (i16x32, i16x32) = (cast(unsigned & u16x32::splat(255)), cast(unsigned >> 8_u32));
            cast(sum + even * (signed << 8_u32 >> 8_u32) + odd * (signed >> 8_u32))
        }
        fn multiplier(self, bytes: i32x16, byte: usize) -> i32x16 {
            let value = self.shift_left(bytes, 24 - 8 * byte) >> 24_u32;
            value << 16_u32 | value & i32x16::splat(0xffff)
        }
        fn scale_sum(self, sum: i32x16, multiplier: i32x16) -> i32x16 {
            cast::<_, i16x32>(sum).dot(cast(multiplier))
        }
        fn dot_halves(self, total: i32x16, a: i32x16, b: i32x16) -> i32x16 {
            total + self.scale_sum(a, b)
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
