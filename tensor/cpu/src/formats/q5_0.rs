//! Q5_0, whose fifth bits are reordered so that those of four columns lie in four bytes.

use std::ops::Range;

use kvern_quant::formats::q5_0::{HIGH, LOW};
use kvern_quant::{BitPlane, DType};

use super::{Layout, Quantised, Tile, Unpacking, families::Centred};
use crate::simd::Isa;

pub struct Q5_0;

impl Layout for Q5_0 {
    const DTYPE: DType = DType::Q5_0;
    const NARROW: Range<usize> = 0..2;

    #[inline(always)]
    fn reorder(at: usize, word: u32) -> u32 {
        if at == HIGH.start { spread_bits(word) } else { word }
    }

    fn restore(at: usize, word: u32) -> u32 {
        if at == HIGH.start { collect_bits(word) } else { word }
    }
}

impl Quantised for Q5_0 {
    type Family = Centred<32, 32, 16>;
    const CENTRE: i32 = 16;
    const UNPACKING: Unpacking = Unpacking::FewTokens;

    #[inline(always)]
    fn levels<I: Isa>(tile: Tile<I>, quad: usize) -> I::Ints {
        tile.planes(LOW, BitPlane { stride: 4, ..HIGH }, quad)
    }
}

/// Turns a plane of 32 bits with a stride of 1 into one with a stride of 4.
#[inline(always)]
pub fn spread_bits(word: u32) -> u32 {
    // The product holds the nibble at shifts of 0, 7, 14 and 21, which puts its bit `i` at `8 * i`.
    (0..8).map(|quad: u32| (((word >> (4 * quad) & 15) * 0x0020_4081) & 0x0101_0101) << quad).sum()
}

/// Undoes [`spread_bits`].
pub fn collect_bits(word: u32) -> u32 {
    (0..32).map(|column: u32| (word >> (column % 4 * 8 + column / 4) & 1) << column).sum()
}
