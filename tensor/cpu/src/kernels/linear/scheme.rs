//! How an instruction set sums one block of a family of formats, all worked out at compile time.
//!
//! A block is summed in *runs* of dot products, each as long as its sums can hold and within one group.
//! The sums are exact.

use std::marker::PhantomData;

use crate::formats::families::Family;
use crate::simd::Isa;

/// The columns that are handled at a time: their unpacked weights stay in the first-level cache.
pub const CHUNK: usize = 512;
/// The largest magnitude of a quantised activation.
pub const PEAK: i32 = 127;
/// The size of the list of a chunk's outliers.
pub const OUTLIER_WORDS: usize = 16;

pub struct Scheme<I, K>(PhantomData<(I, K)>);

impl<I: Isa, K: Family> Scheme<I, K> {
    pub const CHUNK_BLOCKS: usize = CHUNK / K::BLOCK_LEN;
    pub const GROUPS: usize = K::BLOCK_LEN / K::GROUP;
    /// The pairs of groups that have minimums.
    pub const PAIRS: usize = if K::HAS_MINIMUMS { Self::GROUPS / 2 } else { 0 };

    /// Whether levels are summed less 128, since they would not fit the signed bytes that a dot product takes.
    pub const LOWERED: bool = I::SIGNED_LEVELS && K::REACH == 128;

    /// The most that the magnitudes of the activations in a narrow sum may add up to. A centred run starts from minus
    /// the centre's share, so that its sum, though it may wrap on the way, ends as small as if the levels were signed.
    pub const BUDGET: i32 = i16::MAX as i32 / K::REACH;
    /// The mean magnitude that a run must leave to its activations. The heaviest run sets the scale of its whole block,
    /// so a long block needs more.
    const LEAST_MEAN: i32 = if K::BLOCK_LEN > 32 { 62 } else { 31 };
    /// The dot products in a run, each of which adds two activations to a narrow sum.
    pub const RUN_LEN: usize = {
        let (group, narrow) = (K::GROUP / 4, (Self::BUDGET / (2 * Self::LEAST_MEAN)) as usize);
        if !I::NARROW_SUMS || narrow >= group { group } else { 1 << narrow.ilog2() }
    };
    pub const RUNS: usize = K::BLOCK_LEN / 4 / Self::RUN_LEN;
    /// Whether activations at the peak would overrun the budget, so that a block's scale must allow for it.
    pub const BUDGETED: bool = I::NARROW_SUMS && 2 * Self::RUN_LEN as i32 * PEAK > Self::BUDGET;

    /// A block of quantised activations is a record of words: the scale, the corrections, then the bytes.
    /// A correction is the start of a centred run, or minus the sums of a pair of groups, or the sum of a
    /// block's only group as an `f32`.
    pub const CORRECTIONS: usize = if K::HAS_MINIMUMS { Self::GROUPS.div_ceil(2) } else { Self::RUNS };
    pub const RECORD_WORDS: usize = 1 + Self::CORRECTIONS + K::BLOCK_LEN / 4;
    /// A token's chunk is its records, and from this word on its outliers.
    pub const OUTLIERS: usize = Self::CHUNK_BLOCKS * Self::RECORD_WORDS;
    pub const CHUNK_WORDS: usize = Self::OUTLIERS + OUTLIER_WORDS;

    /// The first four columns of a run.
    #[inline(always)]
    pub fn first_quad(run: usize) -> usize {
        run * Self::RUN_LEN
    }

    #[inline(always)]
    pub fn group(run: usize) -> usize {
        Self::first_quad(run) * 4 / K::GROUP
    }

    /// The level that means zero in a run.
    #[inline(always)]
    pub fn centre(format_centre: i32) -> i32 {
        if Self::LOWERED { format_centre - 128 } else { format_centre }
    }

    /// The first group of a pair. The second is two after it, as the halves of a word of minimums have it.
    #[inline(always)]
    pub fn paired_group(pair: usize) -> usize {
        pair / 2 * 4 + pair % 2
    }

    /// The pair that has a group, and which half of it that is.
    #[inline(always)]
    pub fn pair_of(group: usize) -> (usize, usize) {
        (group / 4 * 2 + group % 2, group / 2 % 2)
    }
}
