//! How an instruction set sums one block of a format, all worked out at compile time.
//!
//! A block is summed in *runs* of dot products, each as long as its sums can hold and within one group.
//! The sums are exact, so every instruction set gets the same integers.

use std::marker::PhantomData;

use crate::formats::Quantised;
use crate::simd::Isa;

/// The columns that are handled at a time: their unpacked weights stay in the first-level cache.
pub const CHUNK: usize = 512;
/// The largest magnitude of a rounded activation.
pub const PEAK: i32 = 127;

pub struct Scheme<I, F>(PhantomData<(I, F)>);

impl<I: Isa, F: Quantised> Scheme<I, F> {
    pub const BLOCK_LEN: usize = F::DTYPE.block_len();
    pub const CHUNK_BLOCKS: usize = CHUNK / Self::BLOCK_LEN;
    pub const GROUPS: usize = Self::BLOCK_LEN / F::GROUP;
    pub const HAS_MINIMUMS: bool = F::CENTRE == 0;
    /// The pairs of groups that have minimums.
    pub const PAIRS: usize = if Self::HAS_MINIMUMS { Self::GROUPS / 2 } else { 0 };

    /// Whether levels are summed as two nibbles, the high one first, since whole bytes would saturate.
    pub const NIBBLES: bool = I::NARROW_SUMS && F::BITS == 8;

    /// The dot products in a run. A centred run starts from minus the centre's share, so that a narrow
    /// sum, though it may wrap on the way, ends as small as if the levels were signed.
    pub const RUN_LEN: usize = {
        let largest = if Self::HAS_MINIMUMS { (1 << F::BITS) - 1 } else { F::CENTRE };
        let (group, narrow) = (F::GROUP / 4, (i16::MAX as i32 / (2 * PEAK * largest)) as usize);
        if !I::NARROW_SUMS || Self::NIBBLES || narrow >= group { group } else { narrow }
    };
    pub const RUNS: usize = Self::BLOCK_LEN / 4 / Self::RUN_LEN * if Self::NIBBLES { 2 } else { 1 };

    /// A block of rounded activations is a record of words: the scale, the corrections, then the bytes.
    /// A correction is the start of a centred run, or minus the sums of a pair of groups.
    pub const CORRECTIONS: usize = if Self::HAS_MINIMUMS { Self::PAIRS } else { Self::RUNS };
    pub const RECORD_WORDS: usize = 1 + Self::CORRECTIONS + Self::BLOCK_LEN / 4;
    /// The words in one token's records for a chunk.
    pub const CHUNK_WORDS: usize = Self::CHUNK_BLOCKS * Self::RECORD_WORDS;

    /// The first four columns of a run.
    #[inline(always)]
    pub fn first_quad(run: usize) -> usize {
        (if Self::NIBBLES { run / 2 } else { run }) * Self::RUN_LEN
    }

    #[inline(always)]
    pub fn group(run: usize) -> usize {
        Self::first_quad(run) * 4 / F::GROUP
    }

    /// The level that means zero in a run.
    #[inline(always)]
    pub fn centre(run: usize) -> i32 {
        if Self::NIBBLES { [F::CENTRE >> 4, F::CENTRE & 15][run % 2] } else { F::CENTRE }
    }

    /// The first group of a pair. The second is two after it, as the halves of a word of minimums have it.
    #[inline(always)]
    pub fn paired_group(pair: usize) -> usize {
        pair / 2 * 4 + pair % 2
    }
}
