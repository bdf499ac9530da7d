//! MXFP4, whose nibbles pick small levels, and whose scale is a byte.

use std::ops::Range;

use kvern_quant::DType;
use kvern_quant::formats::mxfp4::{NIBBLES, VALUES, scale};

use super::{Layout, Quantised, Tile, families::Centred, tile::levels_of};
use crate::simd::{Isa, LANES};

pub struct MXFP4;

impl Layout for MXFP4 {
    const DTYPE: DType = DType::MXFP4;
    const NARROW: Range<usize> = 0..1;
    const NARROW_BYTES: usize = 1;
}

impl Quantised for MXFP4 {
    type Family = Centred<32, 32, 16>;
    const CENTRE: i32 = 16;
    const TABLE: Option<[u8; 16]> = Some(levels_of(VALUES, Self::CENTRE));

    #[inline(always)]
    fn levels<I: Isa>(tile: Tile<I>, quad: usize) -> I::Ints {
        tile.plane(NIBBLES, quad)
    }

    #[inline(always)]
    fn scale<I: Isa>(tile: Tile<I>, _: usize) -> I::Floats {
        let (exponents, mut scales) = (tile.field::<[u8; LANES]>(0), [0.0; LANES]);
        for lane in 0..LANES {
            scales[lane] = scale(exponents[lane]);
        }
        bytemuck::cast(scales)
    }
}
