//! IQ4_NL, whose nibbles pick levels that span a byte.

use std::ops::Range;

use kvern_quant::DType;
use kvern_quant::formats::iq4_nl::{NIBBLES, VALUES};

use super::{Layout, Quantised, Tile, families::Centred, tile::levels_of};
use crate::simd::Isa;

pub struct IQ4NL;

impl Layout for IQ4NL {
    const DTYPE: DType = DType::IQ4_NL;
    const NARROW: Range<usize> = 0..2;
}

impl Quantised for IQ4NL {
    type Family = Centred<32, 32, 128>;
    const CENTRE: i32 = 128;
    const TABLE: Option<[u8; 16]> = Some(levels_of(VALUES, Self::CENTRE));

    #[inline(always)]
    fn levels<I: Isa>(tile: Tile<I>, quad: usize) -> I::Ints {
        tile.plane(NIBBLES, quad)
    }
}
