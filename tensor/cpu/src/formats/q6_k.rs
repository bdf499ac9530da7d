//! Q6_K, whose levels are nibbles under a plane of bit pairs, and whose sub-scales are plain bytes.
//!
//! Twelve words hold four whole groups, which lie 32 columns apart. Packing puts those words together as a slice, after
//! the sub-scales, so that a kernel reads a block from start to end.

use std::ops::Range;

use kvern_quant::DType;
use kvern_quant::formats::q6_k::{HIGH, SCALE, SUB_SCALES};

use super::{Layout, PANEL, Quantised, Tile, Unpacking, families::Centred};
use crate::simd::Isa;

/// The bytes of the sub-scales, and those of each third of a slice: its bit pairs, and two lots of nibbles.
const PIECE: usize = 16;

pub struct Q6K;

/// Where a slice starts in a packed block.
#[inline(always)]
const fn slice_start(slice: usize) -> usize {
    PIECE + 3 * PIECE * slice
}

impl Layout for Q6K {
    const DTYPE: DType = DType::Q6_K;
    const NARROW: Range<usize> = SCALE..SCALE + 2;

    #[inline(always)]
    fn place(at: usize) -> usize {
        let (piece, within) = (at / PIECE, at % PIECE);
        match at {
            SUB_SCALES.. => within,
            _ if at >= HIGH.start => slice_start(piece - HIGH.start / PIECE) + within,
            _ => slice_start(piece / 4 * 2 + piece % 2) + (1 + piece / 2 % 2) * PIECE + within,
        }
    }
}

impl Quantised for Q6K {
    type Family = Centred<256, 16, 32>;
    const CENTRE: i32 = 32;
    const UNPACKING: Unpacking = Unpacking::FewTokens;
    const SLICE: usize = 64;
    const LEAD: usize = 40 * PANEL;

    #[inline(always)]
    fn quad_at(turn: usize) -> usize {
        let (slice, group) = (turn / 16, turn / 4 % 4);
        slice / 2 * 32 + group * 8 + slice % 2 * 4 + turn % 4
    }

    #[inline(always)]
    fn levels<I: Isa>(tile: Tile<I>, quad: usize) -> I::Ints {
        let (group, at) = (quad / 8 % 4, quad % 4 * 4);
        let slice = tile.fields(slice_start(quad / 32 * 2 + quad / 4 % 2), 3 * PIECE);
        tile.join(slice.bits((1 + group % 2) * PIECE + at, group / 2 * 4, 4), 4, slice.bits(at, 2 * group, 2))
    }

    #[inline(always)]
    fn sub_scale<I: Isa>(tile: Tile<I>, group: usize) -> I::Ints {
        tile.isa.multiplier(tile.word(group / 4 * 4), group % 4)
    }
}
