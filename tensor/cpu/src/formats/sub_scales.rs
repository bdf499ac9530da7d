//! The six-bit sub-scales and minimums in the header of Q4_K and Q5_K.

use super::Tile;
use crate::simd::Isa;

/// The first four groups have a byte each from `start`; the rest have a nibble and those bytes' spare bits.
#[inline(always)]
pub fn six_bits<I: Isa>(tile: Tile<I>, quad: usize, start: usize, shift: usize) -> I::Ints {
    if quad == 0 {
        tile.bits(start, 0, 6)
    } else {
        tile.join(tile.bits(12, shift, 4), 4, tile.bits(start, 6, 2))
    }
}

/// The methods of a format that has this header.
macro_rules! six_bit_header {
    () => {
        #[inline(always)]
        fn sub_scale<I: Isa>(tile: Tile<I>, group: usize) -> I::Ints {
            tile.isa.multiplier(super::sub_scales::six_bits(tile, group / 4, 4, 0), group % 4)
        }

        #[inline(always)]
        fn minimums<I: Isa>(tile: Tile<I>, quad: usize) -> I::Ints {
            super::sub_scales::six_bits(tile, quad, 8, 4)
        }
    };
}
pub(super) use six_bit_header;
