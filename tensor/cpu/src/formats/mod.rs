//! How each type of weight is packed, and how a kernel reads the packed form.
//!
//! Weights are packed in bands of [`BAND`] rows. A band has the layout of one row, with each field
//! repeated for all its rows. Fields are 32-bit words, except `f16` and `bf16` numbers. So one vector
//! load gives four neighbouring columns of a strip of [`LANES`] rows, already in their lanes.

mod floats;
mod packing;
mod q4_0;
mod q4_k;
mod q5_0;
mod q5_k;
mod q6_k;
mod q8_0;
mod sub_scales;

use std::ops::Range;

use kvern_quant::{BitPlane, DType};

pub use floats::{BF16, F16, F32, Float};
pub use packing::Packer;
pub use {q4_0::Q4_0, q4_k::Q4K, q5_0::Q5_0, q5_k::Q5K, q6_k::Q6K, q8_0::Q8_0};

use crate::simd::{Isa, LANES, VECTOR_BYTES, load};

/// The strips in a band.
pub const STRIPS: usize = 2;
/// The rows in a band.
pub const BAND: usize = STRIPS * LANES;

/// The table of formats: evaluates one of two expressions, with `F` standing for a type's format.
macro_rules! with_format {
    ($dtype:expr, |$f:ident| float => $float:expr, quantised => $quantised:expr) => {
        $crate::formats::with_format!($dtype, $f, [F32 F16 BF16] $float, [Q8_0 Q4_0 Q5_0 Q4K Q5K Q6K] $quantised)
    };
    ($dtype:expr, $f:ident, $([$($format:ident)*] $body:expr),*) => {
        match $dtype {
            $($(<$crate::formats::$format as $crate::formats::Layout>::DTYPE => {
                type $f = $crate::formats::$format;
                $body
            })*)*
            other => unreachable!("the builder refuses products with {other}"),
        }
    };
}
pub(crate) use with_format;

/// What packing needs to know of a type.
pub trait Layout: 'static {
    const DTYPE: DType;
    /// The bytes of a block that are 16-bit numbers.
    const HALVES: Range<usize>;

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
/// The scale is the first of its halves, and the minimum's scale the second.
pub trait Quantised: Layout {
    /// The width of a level.
    const BITS: usize;
    /// The level that means zero. A format that has 0 here has minimums instead.
    const CENTRE: i32;
    /// The columns that share a sub-scale and a minimum; a whole block if there are none.
    const GROUP: usize = 32;

    /// The levels of columns `4 * quad..4 * quad + 4`, as unsigned bytes.
    fn levels<I: Isa>(strip: Strip<I>, quad: usize) -> I::Ints;

    /// The sub-scales of groups `4 * quad..4 * quad + 4`, as signed bytes.
    fn sub_scales<I: Isa>(_strip: Strip<I>, _quad: usize) -> I::Ints {
        unreachable!("{} has no sub-scales", Self::DTYPE)
    }

    /// The minimums of groups `4 * quad..4 * quad + 4`, as unsigned bytes.
    fn minimums<I: Isa>(_strip: Strip<I>, _quad: usize) -> I::Ints {
        unreachable!("{} has no minimums", Self::DTYPE)
    }
}

/// One block of one strip. Fields are named by their position in the file's block.
#[derive(Clone, Copy)]
pub struct Strip<'a, I> {
    pub isa: I,
    /// The block of the whole band.
    pub block: &'a [u8],
    pub index: usize,
}

impl<I: Isa> Strip<'_, I> {
    #[inline(always)]
    pub fn half(self, at: usize) -> I::Floats {
        self.isa.f16_to_floats(load(self.block, at * BAND + self.index * VECTOR_BYTES / 2))
    }

    #[inline(always)]
    fn word(self, at: usize) -> I::Ints {
        load(self.block, at * BAND + self.index * VECTOR_BYTES)
    }

    /// `width` bits of each byte of a word, from bit `shift` up.
    #[inline(always)]
    fn bits(self, at: usize, shift: usize, width: usize) -> I::Ints {
        self.isa.and(self.isa.shift_right(self.word(at), shift), self.isa.splat_byte((1 << width) - 1))
    }

    /// What a plane holds of four columns.
    #[inline(always)]
    fn plane(self, plane: BitPlane, quad: usize) -> I::Ints {
        let (at, shift) = plane.locate(4 * quad);
        self.bits(at, shift, plane.width)
    }

    /// Bytes from their low four bits and those above.
    #[inline(always)]
    fn join(self, low: I::Ints, high: I::Ints) -> I::Ints {
        self.isa.xor(low, self.isa.shift_left(high, 4))
    }
}
