//! Q3_K, whose levels are bit pairs under a plane of third bits.

use std::ops::Range;

use kvern_quant::DType;
use kvern_quant::formats::q3_k::{HIGH, LOW, SCALE, SUB_SCALES_HIGH, SUB_SCALES_LOW};

use super::{Layout, Quantised, Tile, families::Centred};
use crate::simd::Isa;

pub struct Q3K;

impl Layout for Q3K {
    const DTYPE: DType = DType::Q3_K;
    const NARROW: Range<usize> = SCALE..SCALE + 2;
}

impl Quantised for Q3K {
    type Family = Centred<256, 16, 32>;
    const CENTRE: i32 = 4;

    #[inline(always)]
    fn levels<I: Isa>(tile: Tile<I>, quad: usize) -> I::Ints {
        tile.planes(LOW, HIGH, quad)
    }

    #[inline(always)]
    fn sub_scale<I: Isa>(tile: Tile<I>, group: usize) -> I::Ints {
        let (isa, bytes) = (tile.isa, tile.planes(SUB_SCALES_LOW, SUB_SCALES_HIGH, group / 4));
        // This takes 32 from each byte, with no borrow from the next.
        isa.multiplier(isa.xor(isa.add(bytes, isa.splat_byte(96)), isa.splat_byte(128)), group % 4)
    }
}
