//! Q2_K, whose levels are bit pairs, and whose sub-scales and minimums are nibbles.

use std::ops::Range;

use kvern_quant::DType;
use kvern_quant::formats::q2_k::{GROUPS, PAIRS, SCALES};

use super::{Layout, Quantised, Tile, families::FromMinimum};
use crate::simd::Isa;

pub struct Q2K;

impl Layout for Q2K {
    const DTYPE: DType = DType::Q2_K;
    const NARROW: Range<usize> = SCALES..SCALES + 4;
}

impl Quantised for Q2K {
    type Family = FromMinimum<256, 16, 3>;
    const CENTRE: i32 = 0;

    #[inline(always)]
    fn levels<I: Isa>(tile: Tile<I>, quad: usize) -> I::Ints {
        tile.plane(PAIRS, quad)
    }

    #[inline(always)]
    fn sub_scale<I: Isa>(tile: Tile<I>, group: usize) -> I::Ints {
        tile.isa.multiplier(tile.plane(GROUPS, group / 4), group % 4)
    }

    #[inline(always)]
    fn minimums<I: Isa>(tile: Tile<I>, quad: usize) -> I::Ints {
        tile.plane(GROUPS, 4 + quad)
    }
}
