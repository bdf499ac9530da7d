//! IQ4_XS, whose levels are those of IQ4_NL.

use std::ops::Range;

use kvern_quant::DType;
use kvern_quant::formats::iq4_nl::VALUES;
use kvern_quant::formats::iq4_xs::{NIBBLES, SUB_SCALES_HIGH, SUB_SCALES_LOW};

use super::{Layout, Quantised, Tile, families::Centred, tile::levels_of};
use crate::simd::Isa;

pub struct IQ4XS;

impl Layout for IQ4XS {
    const DTYPE: DType = DType::IQ4_XS;
    const NARROW: Range<usize> = 0..4;
}

impl Quantised for IQ4XS {
    type Family = Centred<256, 32, 128>;
    const CENTRE: i32 = 128;
    const TABLE: Option<[u8; 16]> = Some(levels_of(VALUES, Self::CENTRE));

    #[inline(always)]
    fn levels<I: Isa>(tile: Tile<I>, quad: usize) -> I::Ints {
        tile.plane(NIBBLES, quad)
    }

    #[inline(always)]
    fn sub_scale<I: Isa>(tile: Tile<I>, group: usize) -> I::Ints {
        let isa = tile.isa;
        let low = tile.lane_bits(tile.word(SUB_SCALES_LOW.start), 4 * group, 4);
        // Widening a `bf16` just moves its bits to the upper half of a lane.
        let highs = bytemuck::cast(isa.bf16_to_floats(tile.field(SUB_SCALES_HIGH.start)));
        let sub_scale = tile.join(low, 4, tile.lane_bits(highs, 16 + 2 * group, 2));
        isa.multiplier(isa.add(sub_scale, isa.splat_int(-32)), 0)
    }
}
