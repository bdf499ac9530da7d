//! Q5_1, whose fifth bits are reordered as those of Q5_0 are.

use std::ops::Range;

use kvern_quant::formats::q5_1::{HIGH, LOW};
use kvern_quant::{BitPlane, DType};

use super::{
    Layout, Quantised, Tile,
    families::FromMinimum,
    q5_0::{collect_bits, spread_bits},
};
use crate::simd::Isa;

pub struct Q5_1;

impl Layout for Q5_1 {
    const DTYPE: DType = DType::Q5_1;
    const NARROW: Range<usize> = 0..4;

    #[inline(always)]
    fn reorder(at: usize, word: u32) -> u32 {
        if at == HIGH.start { spread_bits(word) } else { word }
    }

    fn restore(at: usize, word: u32) -> u32 {
        if at == HIGH.start { collect_bits(word) } else { word }
    }
}

impl Quantised for Q5_1 {
    type Family = FromMinimum<32, 32, 31>;
    const CENTRE: i32 = 0;

    #[inline(always)]
    fn levels<I: Isa>(tile: Tile<I>, quad: usize) -> I::Ints {
        tile.planes(LOW, BitPlane { stride: 4, ..HIGH }, quad)
    }
}
