//! Q4_K, whose levels are nibbles.

use std::ops::Range;

use kvern_quant::{DType, formats::q4_k::NIBBLES};

use super::{Layout, PANEL, Quantised, Tile, Unpacking, families::FromMinimum, sub_scales::six_bit_header};
use crate::simd::Isa;

pub struct Q4K;

impl Layout for Q4K {
    const DTYPE: DType = DType::Q4_K;
    const NARROW: Range<usize> = 0..4;
}

impl Quantised for Q4K {
    type Family = FromMinimum<256, 32, 15>;
    const CENTRE: i32 = 0;
    const UNPACKING: Unpacking = Unpacking::FewTokens;
    const SLICE: usize = 64;
    const LEAD: usize = 28 * PANEL;

    #[inline(always)]
    fn levels<I: Isa>(tile: Tile<I>, quad: usize) -> I::Ints {
        tile.plane(NIBBLES, quad)
    }

    six_bit_header!();
}
