//! Q4_0, whose levels are nibbles.

use std::ops::Range;

use kvern_quant::{DType, formats::q4_0::NIBBLES};

use super::{Layout, Quantised, Tile, Unpacking, families::Centred};
use crate::simd::Isa;

pub struct Q4_0;

impl Layout for Q4_0 {
    const DTYPE: DType = DType::Q4_0;
    const NARROW: Range<usize> = 0..2;
}

impl Quantised for Q4_0 {
    type Family = Centred<32, 32, 16>;
    const CENTRE: i32 = 8;
    const UNPACKING: Unpacking = Unpacking::FewTokens;

    #[inline(always)]
    fn levels<I: Isa>(tile: Tile<I>, quad: usize) -> I::Ints {
        tile.plane(NIBBLES, quad)
    }
}
