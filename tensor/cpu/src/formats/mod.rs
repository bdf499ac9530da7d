//! How each type of weight is packed, and how a kernel reads the packed form.
//!
//! Weights are packed in panels of [`PANEL`] rows. A panel has the layout of one row, with each field
//! repeated for all its rows. Fields are 32-bit words, except floats that are narrower. So one vector
//! load gives four neighbouring columns of a tile of [`LANES`] rows, already in their lanes.

mod codebook;
pub mod families;
mod floats;
mod iq4_nl;
mod iq4_xs;
mod mxfp4;
mod nvfp4;
mod packing;
mod q1_0;
mod q2_0;
mod q2_k;
mod q3_k;
mod q4_0;
mod q4_1;
mod q4_k;
mod q5_0;
mod q5_1;
mod q5_k;
mod q6_k;
mod q8_0;
mod sub_scales;
mod tile;

use std::ops::Range;

use kvern_quant::DType;

pub use codebook::{IQ1M, IQ1S, IQ2S, IQ2XS, IQ2XXS, IQ3S, IQ3XXS};
pub use floats::{BF16, F8_E4M3, F16, F32, Float};
pub use packing::{Rows, decode_packed_row, pack};
pub use tile::Tile;
pub use {iq4_nl::IQ4NL, iq4_xs::IQ4XS, mxfp4::MXFP4, q2_k::Q2K, q3_k::Q3K, q4_k::Q4K, q5_k::Q5K, q6_k::Q6K};
pub use {nvfp4::NVFP4, q1_0::Q1_0, q2_0::Q2_0, q4_0::Q4_0, q4_1::Q4_1, q5_0::Q5_0, q5_1::Q5_1, q8_0::Q8_0};

use crate::simd::{Isa, LANES, unrolled};
use families::Family;

/// The tiles in a panel.
pub const TILES: usize = 2;
/// The rows in a panel.
pub const PANEL: usize = TILES * LANES;

/// The table of formats: evaluates one of two expressions, with `F` standing for a type's format.
macro_rules! with_format {
    ($dtype:expr, |$f:ident| float => $float:expr, quantised => $quantised:expr) => {
        $crate::formats::with_format!($dtype, $f,
            [F32 F16 BF16 F8_E4M3] $float,
            [Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q2K Q3K Q4K Q5K Q6K MXFP4 IQ4NL IQ4XS NVFP4 Q1_0 Q2_0] $quantised,
            [IQ3S IQ3XXS IQ2S IQ2XS IQ2XXS IQ1M IQ1S] $quantised
        )
    };
    ($dtype:expr, $f:ident, $([$($format:ident)*] $body:expr),*) => {
        match $dtype {
            $($(<$crate::formats::$format as $crate::formats::Layout>::DTYPE => {
                type $f = $crate::formats::$format;
                $body
            })*)*
            other => unreachable!("the builder refuses matmuls with {other}"),
        }
    };
}
pub(crate) use with_format;

/// What packing needs to know of a type.
pub trait Layout: 'static {
    const DTYPE: DType;
    /// The bytes of a block that are not words.
    const NARROW: Range<usize>;
    /// The size of each field among those.
    const NARROW_BYTES: usize = 2;

    /// Where the word at byte `at` of a file's block goes.
    #[inline(always)]
    fn place(at: usize) -> usize {
        at
    }

    /// The word at byte `_at` of a block, with its bits in the order that kernels want.
    #[inline(always)]
    fn reorder(_at: usize, word: u32) -> u32 {
        word
    }

    /// Undoes [`reorder`](Self::reorder).
    fn restore(_at: usize, word: u32) -> u32 {
        word
    }
}

/// A type whose values are `scale * sub_scale * (level - CENTRE) - minimum_scale * minimum`.
/// If a block is one group, its minimum is -1.
///
/// A type's block may be several of its family's, which are then its *parts*. Columns and groups count within a part.
pub trait Quantised: Layout {
    type Family: Family;
    /// The level that means zero; 0 if there are minimums.
    const CENTRE: i32;
    const UNPACKING: Unpacking = Unpacking::OneToken;
    /// The columns that a kernel's code is written out for. Shifts that repeat within those are constants.
    const SLICE: usize = 32;
    /// How far ahead of a kernel's average place it may read, since fields do not lie in the order of their use.
    const LEAD: usize = PANEL * Self::DTYPE.block_bytes();
    /// The level that each nibble picks, if the format stores indices.
    const TABLE: Option<[u8; 16]> = None;

    /// The quad whose turn it is, if a block is best read in another order than its columns'. A group's stay together.
    #[inline(always)]
    fn quad_at(turn: usize) -> usize {
        turn
    }

    /// The levels of columns `4 * quad..4 * quad + 4`, or their indices, as unsigned bytes.
    fn levels<I: Isa>(tile: Tile<I>, quad: usize) -> I::Ints;

    /// Gives `take` each quad of a block with its [`levels`](Self::levels).
    #[inline(always)]
    fn each_quad<I: Isa>(tile: Tile<I>, mut take: impl FnMut(usize, I::Ints)) {
        for slice in 0..Self::Family::BLOCK_LEN.div_ceil(Self::SLICE) {
            unrolled!(if { I::UNROLLS }, for turn in 0..{ Self::SLICE / 4 } {
                if 4 * turn < Self::Family::BLOCK_LEN {
                    let quad = Self::quad_at(slice * Self::SLICE / 4 + turn);
                    take(quad, Self::levels(tile, quad));
                }
            });
        }
    }

    /// A group's sub-scale, as an [`Isa::multiplier`].
    fn sub_scale<I: Isa>(_tile: Tile<I>, _group: usize) -> I::Ints {
        unreachable!("{} has no sub-scales", Self::DTYPE)
    }

    /// The minimums of groups `4 * quad..4 * quad + 4`, as unsigned bytes.
    fn minimums<I: Isa>(_tile: Tile<I>, _quad: usize) -> I::Ints {
        unreachable!("{} has no minimums", Self::DTYPE)
    }

    /// Scale 0 is the levels', and 1 the minimums'.
    #[inline(always)]
    fn scale<I: Isa>(tile: Tile<I>, index: usize) -> I::Floats {
        tile.half(Self::NARROW.start + 2 * index)
    }
}

/// When a format is unpacked in registers, not into a buffer. Each such kernel is the format's own, and
/// takes seconds to compile.
#[derive(Clone, Copy)]
pub enum Unpacking {
    /// Look-ups cost so much that they are never repeated, so two tokens already share a buffer.
    LoneToken,
    OneToken,
    /// For the commonest types, where small batches are worth a kernel too.
    FewTokens,
}
