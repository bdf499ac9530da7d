//! Q2_0, whose bit pairs are reordered so that those of four columns lie in four bytes.

use std::ops::Range;

use kvern_quant::formats::q2_0::PAIRS;
use kvern_quant::{BitPlane, DType};

use super::{Layout, Quantised, Tile, families::Centred};
use crate::simd::Isa;

pub struct Q2_0;

impl Layout for Q2_0 {
    const DTYPE: DType = DType::Q2_0;
    const NARROW: Range<usize> = 0..2;

    #[inline(always)]
    fn reorder(_: usize, word: u32) -> u32 {
        transpose_pairs(word)
    }

    fn restore(_: usize, word: u32) -> u32 {
        transpose_pairs(word)
    }
}

impl Quantised for Q2_0 {
    // Activations lose less in parts of 32 than they would in a whole block.
    type Family = Centred<32, 32, 16>;
    const CENTRE: i32 = 1;

    #[inline(always)]
    fn levels<I: Isa>(tile: Tile<I>, quad: usize) -> I::Ints {
        tile.part_of_plane(BitPlane { stride: 4, ..PAIRS }, 8, quad)
    }
}

/// Exchanges pair `i` of byte `j` with pair `j` of byte `i`: within squares of two by two, and then those squares.
#[inline(always)]
fn transpose_pairs(word: u32) -> u32 {
    let exchange = |word: u32, mask: u32, distance: u32| {
        let difference = (word ^ word >> distance) & mask;
        word ^ difference ^ difference << distance
    };
    exchange(exchange(word, 0x00cc_00cc, 6), 0x0000_f0f0, 12)
}
