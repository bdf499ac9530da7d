//! Q8_0, whose signed bytes become levels when their top bit is flipped.

use std::ops::Range;

use kvern_quant::DType;

use super::{Layout, Quantised, Tile, Unpacking, families::Centred};
use crate::simd::Isa;

pub struct Q8_0;

impl Layout for Q8_0 {
    const DTYPE: DType = DType::Q8_0;
    const NARROW: Range<usize> = 0..2;
}

impl Quantised for Q8_0 {
    type Family = Centred<32, 32, 128>;
    const CENTRE: i32 = 128;
    const UNPACKING: Unpacking = Unpacking::FewTokens;

    #[inline(always)]
    fn levels<I: Isa>(tile: Tile<I>, quad: usize) -> I::Ints {
        tile.isa.xor(tile.word(2 + 4 * quad), tile.isa.splat_byte(0x80))
    }
}
