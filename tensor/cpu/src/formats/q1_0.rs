//! Q1_0, whose bits are reordered as Q5_0's fifth bits are, and then doubled into the levels 0 and 2.

use std::ops::Range;

use kvern_quant::formats::q1_0::BITS;
use kvern_quant::{BitPlane, DType};

use super::q5_0::{collect_bits, spread_bits};
use super::{Layout, Quantised, Tile, families::Centred};
use crate::simd::Isa;

pub struct Q1_0;

impl Layout for Q1_0 {
    const DTYPE: DType = DType::Q1_0;
    const NARROW: Range<usize> = 0..2;

    #[inline(always)]
    fn reorder(_: usize, word: u32) -> u32 {
        spread_bits(word)
    }

    fn restore(_: usize, word: u32) -> u32 {
        collect_bits(word)
    }
}

impl Quantised for Q1_0 {
    // Activations lose less in parts of 32 than they would in a whole block.
    type Family = Centred<32, 32, 16>;
    const CENTRE: i32 = 1;

    #[inline(always)]
    fn levels<I: Isa>(tile: Tile<I>, quad: usize) -> I::Ints {
        tile.isa.shift_left(tile.part_of_plane(BitPlane { stride: 4, ..BITS }, 4, quad), 1)
    }
}
