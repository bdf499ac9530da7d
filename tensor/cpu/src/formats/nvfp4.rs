//! NVFP4, whose nibbles are MXFP4's. Its scales are floats, so each group is a part.

use std::ops::Range;

use kvern_quant::DType;
use kvern_quant::formats::mxfp4::VALUES;
use kvern_quant::formats::nvfp4::{GROUP, HALF_GAIN, NIBBLES, scale_as_half};

use super::{Layout, Quantised, Tile, families::Centred, floats::widen_bytes, tile::levels_of};
use crate::simd::Isa;

pub struct NVFP4;

impl Layout for NVFP4 {
    const DTYPE: DType = DType::NVFP4;
    const NARROW: Range<usize> = 0..4;
    const NARROW_BYTES: usize = 1;
}

impl Quantised for NVFP4 {
    type Family = Centred<GROUP, GROUP, 16>;
    const CENTRE: i32 = 16;
    const TABLE: Option<[u8; 16]> = Some(levels_of(VALUES, Self::CENTRE));

    #[inline(always)]
    fn levels<I: Isa>(tile: Tile<I>, quad: usize) -> I::Ints {
        tile.part_of_plane(NIBBLES, GROUP / 2, quad)
    }

    #[inline(always)]
    fn scale<I: Isa>(tile: Tile<I>, _: usize) -> I::Floats {
        widen_bytes(tile.isa, tile.field(tile.part), scale_as_half, HALF_GAIN)
    }
}
