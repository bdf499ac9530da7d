//! Q6_K, whose levels are nibbles under a plane of bit pairs, and whose sub-scales are plain bytes.

use std::ops::Range;

use kvern_quant::DType;
use kvern_quant::formats::q6_k::{HIGH, LOW, SCALE, SUB_SCALES};

use super::{Layout, Quantised, Tile, Unpacking, families::Centred};
use crate::simd::Isa;

pub struct Q6K;

impl Layout for Q6K {
    const DTYPE: DType = DType::Q6_K;
    const NARROW: Range<usize> = SCALE..SCALE + 2;
}

impl Quantised for Q6K {
    type Family = Centred<256, 16, 32>;
    const CENTRE: i32 = 32;
    const UNPACKING: Unpacking = Unpacking::FewTokens;

    #[inline(always)]
    fn levels<I: Isa>(tile: Tile<I>, quad: usize) -> I::Ints {
        tile.planes(LOW, HIGH, quad)
    }

    #[inline(always)]
    fn sub_scale<I: Isa>(tile: Tile<I>, group: usize) -> I::Ints {
        tile.isa.multiplier(tile.word(SUB_SCALES + group / 4 * 4), group % 4)
    }
}
