//! Q5_K, whose levels are nibbles under a plane of fifth bits.

use std::ops::Range;

use kvern_quant::DType;
use kvern_quant::formats::q5_k::{HIGH, LOW};

use super::{Layout, Quantised, Tile, Unpacking, families::FromMinimum, sub_scales::six_bit_header};
use crate::simd::Isa;

pub struct Q5K;

impl Layout for Q5K {
    const DTYPE: DType = DType::Q5_K;
    const NARROW: Range<usize> = 0..4;
}

impl Quantised for Q5K {
    type Family = FromMinimum<256, 32, 31>;
    const CENTRE: i32 = 0;
    const UNPACKING: Unpacking = Unpacking::FewTokens;

    #[inline(always)]
    fn levels<I: Isa>(tile: Tile<I>, quad: usize) -> I::Ints {
        tile.planes(LOW, HIGH, quad)
    }

    six_bit_header!();
}
