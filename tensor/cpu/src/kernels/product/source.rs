//! Where a tile gets its weights: unpacked on the spot for a few tokens, or from a panel for many.

use std::marker::PhantomData;

use bytemuck::{Pod, bytes_of};

use super::scheme::Scheme;
use crate::formats::{BAND, Quantised, STRIPS, Strip, families::Family};
use crate::simd::{Isa, VECTOR_BYTES, load, prefetch, unrolled, vectorised};

/// The vectors of an unpacked block.
pub trait Source<I: Isa> {
    const BLOCK_BYTES: usize;
    const UNPACKS: bool;
    /// How often a tile asks for a later line of the band during a run.
    const REQUESTS: usize;

    /// The bytes for one dot product of a run.
    fn levels(strip: Strip<I>, run: usize, step: usize) -> I::Ints;
    /// A group's sub-scale, as a multiplier.
    fn sub_scale(strip: Strip<I>, group: usize) -> I::Ints;
    /// A pair of groups' minimums, in the halves of each lane.
    fn minimums(strip: Strip<I>, pair: usize) -> I::Ints;
    /// Scale 0 is the levels', and 1 the minimums'.
    fn scale(strip: Strip<I>, index: usize) -> I::Floats;

    /// The bytes for steps `2 * pair` and the next, as [`Isa::zip_quads`] gives them.
    #[inline(always)]
    fn zipped_levels(strip: Strip<I>, run: usize, pair: usize) -> [I::Ints; 2] {
        strip.isa.zip_quads([Self::levels(strip, run, 2 * pair), Self::levels(strip, run, 2 * pair + 1)])
    }
}

/// What a run's levels stand for, unless that is 1.
#[inline(always)]
pub fn multiplier<I: Isa, K: Family, S: Source<I>>(strip: Strip<I>, run: usize) -> Option<I::Ints> {
    let (isa, high_nibbles) = (strip.isa, Scheme::<I, K>::NIBBLES && run.is_multiple_of(2));
    if const { Scheme::<I, K>::GROUPS > 1 } {
        let sub_scale = S::sub_scale(strip, Scheme::<I, K>::group(run));
        // Both halves move at once, so the upper one must lose what the lower pushes into it.
        let times_16 = isa.and(isa.shift_left(sub_scale, 4), isa.splat_int(!0x000f_0000));
        Some(if high_nibbles { times_16 } else { sub_scale })
    } else if high_nibbles {
        Some(isa.splat_int(0x0010_0010))
    } else {
        None
    }
}

/// Blocks of a band.
pub struct Packed<I, F>(PhantomData<(I, F)>);

impl<I: Isa, F: Quantised> Source<I> for Packed<I, F> {
    const BLOCK_BYTES: usize = BAND * F::DTYPE.block_bytes();
    const UNPACKS: bool = true;
    const REQUESTS: usize = (Self::BLOCK_BYTES / Scheme::<I, F::Family>::RUNS).div_ceil(VECTOR_BYTES);

    #[inline(always)]
    fn levels(strip: Strip<I>, run: usize, step: usize) -> I::Ints {
        Self::summed(strip.isa, F::levels(strip, Scheme::<I, F::Family>::first_quad(run) + step), run)
    }

    #[inline(always)]
    fn sub_scale(strip: Strip<I>, group: usize) -> I::Ints {
        F::sub_scale(strip, group)
    }

    #[inline(always)]
    fn minimums(strip: Strip<I>, pair: usize) -> I::Ints {
        let isa = strip.isa;
        isa.and(isa.shift_right(F::minimums(strip, pair / 2), pair % 2 * 8), isa.splat_int(0x00ff_00ff))
    }

    #[inline(always)]
    fn scale(strip: Strip<I>, index: usize) -> I::Floats {
        F::scale(strip, index)
    }
}

impl<I: Isa, F: Quantised> Packed<I, F> {
    /// A strip asks for its share of a later block, spread evenly and never more than a line apart.
    #[inline(always)]
    pub fn look_ahead_of_quad(strip: Strip<I>, quad: usize) {
        let (share, quads) = (Self::BLOCK_BYTES / STRIPS, F::Family::BLOCK_LEN / 4);
        if quad.is_multiple_of(1 << (quads * VECTOR_BYTES / share).max(1).ilog2()) {
            prefetch(strip.block, strip.index * share + quad * share / quads);
        }
    }

    /// What a run sums, of the levels or indices that a format gives.
    #[inline(always)]
    pub fn summed(isa: I, stored: I::Ints, run: usize) -> I::Ints {
        let shift = 4 - run % 2 * 4;
        match const { (F::TABLE, Scheme::<I, F::Family>::NIBBLES) } {
            (None, false) if Scheme::<I, F::Family>::LOWERED => isa.xor(stored, isa.splat_byte(128)),
            (None, false) => stored,
            (None, true) => isa.and(isa.shift_right(stored, shift), isa.splat_byte(15)),
            (Some(table), false) if Scheme::<I, F::Family>::LOWERED => isa
                .look_up((u128::from_le_bytes(table) ^ u128::from_le_bytes([128; 16])).to_le_bytes(), stored),
            (Some(table), false) => isa.look_up(table, stored),
            (Some(table), true) => {
                let nibbles = u128::from_le_bytes(table) >> shift & u128::from_le_bytes([15; 16]);
                isa.look_up(nibbles.to_le_bytes(), stored)
            }
        }
    }
}

/// Unpacked blocks of `WIDTH` strips, as `[block][vector][strip]`. Levels are zipped where there are squares.
pub struct Panel<I, K, const WIDTH: usize>(PhantomData<(I, K)>);

impl<I: Isa, K: Family, const WIDTH: usize> Panel<I, K, WIDTH> {
    /// A block's levels come first. These are the first vectors of its other parts.
    const SUB_SCALES: usize = Scheme::<I, K>::RUNS * Scheme::<I, K>::RUN_LEN;
    const MINIMUMS: usize =
        Self::SUB_SCALES + if Scheme::<I, K>::GROUPS > 1 { Scheme::<I, K>::GROUPS } else { 0 };
    const SCALES: usize = Self::MINIMUMS + Scheme::<I, K>::PAIRS;
    const END: usize = Self::SCALES + if K::HAS_MINIMUMS { 2 } else { 1 };

    /// Unpacks the blocks, and returns the part of the panel that holds them.
    pub fn fill<'p, F: Quantised<Family = K>>(
        isa: I,
        first_strip: usize,
        blocks: &[u8],
        panel: &'p mut [u8],
    ) -> &'p [u8] {
        let len = blocks.len() / Packed::<I, F>::BLOCK_BYTES * Self::BLOCK_BYTES;
        vectorised!(isa, {
            // This changes nothing, but spares each load a bounds check.
            let first_strip = first_strip.min(STRIPS - WIDTH);
            let blocks = blocks.chunks_exact(Packed::<I, F>::BLOCK_BYTES);
            for (block, unpacked) in blocks.zip(panel.chunks_exact_mut(Self::BLOCK_BYTES)) {
                for index in first_strip..first_strip + WIDTH {
                    Self::fill_strip::<F>(Strip { isa, block, index }, unpacked);
                }
            }
        });
        &panel[..len]
    }

    #[inline(always)]
    fn fill_strip<F: Quantised<Family = K>>(strip: Strip<I>, unpacked: &mut [u8]) {
        F::each_quad(
            strip,
            #[inline(always)]
            |quad, stored| {
                Packed::<I, F>::look_ahead_of_quad(strip, quad);
                // Each nibble's run is eight quads long.
                let runs = if Scheme::<I, K>::NIBBLES { 2 } else { 1 };
                for run in 0..runs {
                    let index = quad / 8 * 8 * runs + 8 * run + quad % 8;
                    Self::store(unpacked, strip, index, Packed::<I, F>::summed(strip.isa, stored, run));
                }
            },
        );
        if const { I::SQUARES } {
            for pair in 0..Self::SUB_SCALES / 2 {
                let zipped =
                    strip.isa.zip_quads(Self::zipped_levels(Strip { block: unpacked, ..strip }, 0, pair));
                Self::store(unpacked, strip, 2 * pair, zipped[0]);
                Self::store(unpacked, strip, 2 * pair + 1, zipped[1]);
            }
        }
        if const { Scheme::<I, K>::GROUPS > 1 } {
            unrolled!(if { I::UNROLLS }, for group in 0..{ Scheme::<I, K>::GROUPS } {
                Self::store(unpacked, strip, Self::SUB_SCALES + group, F::sub_scale(strip, group));
            });
        }
        for pair in 0..Scheme::<I, K>::PAIRS {
            Self::store(unpacked, strip, Self::MINIMUMS + pair, Packed::<I, F>::minimums(strip, pair));
        }
        for index in 0..Self::END - Self::SCALES {
            Self::store(unpacked, strip, Self::SCALES + index, F::scale(strip, index));
        }
    }

    #[inline(always)]
    fn store(unpacked: &mut [u8], strip: Strip<I>, index: usize, vector: impl Pod) {
        unpacked[Self::position(strip, index)..][..VECTOR_BYTES].copy_from_slice(bytes_of(&vector));
    }

    #[inline(always)]
    fn position(strip: Strip<I>, index: usize) -> usize {
        (index * WIDTH + strip.index % WIDTH) * VECTOR_BYTES
    }
}

impl<I: Isa, K: Family, const WIDTH: usize> Source<I> for Panel<I, K, WIDTH> {
    const BLOCK_BYTES: usize = Self::END * WIDTH * VECTOR_BYTES;
    const UNPACKS: bool = false;
    const REQUESTS: usize = Scheme::<I, K>::RUN_LEN.div_ceil(4);

    #[inline(always)]
    fn levels(strip: Strip<I>, run: usize, step: usize) -> I::Ints {
        if const { I::SQUARES } {
            return strip.isa.unzip_quads(Self::zipped_levels(strip, run, step / 2))[step % 2];
        }
        load(strip.block, Self::position(strip, run * Scheme::<I, K>::RUN_LEN + step))
    }

    #[inline(always)]
    fn zipped_levels(strip: Strip<I>, run: usize, pair: usize) -> [I::Ints; 2] {
        let first = run * Scheme::<I, K>::RUN_LEN + 2 * pair;
        [load(strip.block, Self::position(strip, first)), load(strip.block, Self::position(strip, first + 1))]
    }

    #[inline(always)]
    fn sub_scale(strip: Strip<I>, group: usize) -> I::Ints {
        load(strip.block, Self::position(strip, Self::SUB_SCALES + group))
    }

    #[inline(always)]
    fn minimums(strip: Strip<I>, pair: usize) -> I::Ints {
        load(strip.block, Self::position(strip, Self::MINIMUMS + pair))
    }

    #[inline(always)]
    fn scale(strip: Strip<I>, index: usize) -> I::Floats {
        load(strip.block, Self::position(strip, Self::SCALES + index))
    }
}
