//! The six-bit sub-scales and minimums in the header of Q4_K and Q5_K.

use super::Strip;
use crate::simd::Isa;

/// The first four groups have a byte each from `start`; the rest have a nibble and those bytes' spare bits.
#[inline(always)]
pub fn six_bits<I: Isa>(strip: Strip<I>, quad: usize, start: usize, shift: usize) -> I::Ints {
    if quad == 0 {
        strip.bits(start, 0, 6)
    } else {
        strip.join(strip.bits(12, shift, 4), 4, strip.bits(start, 6, 2))
    }
}

/// The methods of a format that has this header.
macro_rules! six_bit_header {
    () => {
        #[inline(always)]
        fn sub_scale<I: Isa>(strip: Strip<I>, group: usize) -> I::Ints {
            strip.isa.multiplier(super::sub_scales::six_bits(strip, group / 4, 4, 0), group % 4)
        }

        #[inline(always)]
        fn minimums<I: Isa>(strip: Strip<I>, quad: usize) -> I::Ints {
            super::sub_scales::six_bits(strip, quad, 8, 4)
        }
    };
}
pub(super) use six_bit_header;
