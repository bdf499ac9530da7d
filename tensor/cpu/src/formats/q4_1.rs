//! Q4_1, whose levels are nibbles.

use std::ops::Range;

use kvern_quant::DType;
use kvern_quant::formats::q4_1::NIBBLES;

use super::{Layout, Quantised, Tile, families::FromMinimum};
use crate::simd::Isa;

pub struct Q4_1;

impl Layout for Q4_1 {
    const DTYPE: DType = DType::Q4_1;
    const NARROW: Range<usize> = 0..4;
}

impl Quantised for Q4_1 {
    type Family = FromMinimum<32, 32, 31>;
    const CENTRE: i32 = 0;

    #[inline(always)]
    fn levels<I: Isa>(tile: Tile<I>, quad: usize) -> I::Ints {
        tile.plane(NIBBLES, quad)
    }
}
