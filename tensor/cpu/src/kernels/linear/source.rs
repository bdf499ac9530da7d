//! Where a micro-kernel gets its weights: unpacked on the spot for a few tokens, or from a buffer for many.

use std::marker::PhantomData;

use bytemuck::{Pod, bytes_of};

use super::scheme::Scheme;
use crate::formats::{PANEL, Quantised, TILES, Tile, families::Family};
use crate::simd::{Isa, VECTOR_BYTES, load, prefetch, unrolled, vectorised};

/// The vectors of an unpacked block.
pub trait Source<I: Isa> {
    const BLOCK_BYTES: usize;
    /// How many of the family's blocks that holds.
    const PARTS: usize = 1;
    const UNPACKS: bool;
    /// The columns that a micro-kernel is written out for.
    const SLICE: usize = 32;
    /// How much of the weights to come is asked for in a pass over one of the family's blocks.
    const REQUESTED_BYTES: usize;

    /// The run whose turn it is.
    #[inline(always)]
    fn run_at(turn: usize) -> usize {
        turn
    }

    /// The bytes for one dot product of a run.
    fn levels(tile: Tile<I>, run: usize, step: usize) -> I::Ints;
    /// A group's sub-scale, as a multiplier.
    fn sub_scale(tile: Tile<I>, group: usize) -> I::Ints;
    /// A pair of groups' minimums, in the halves of each lane.
    fn minimums(tile: Tile<I>, pair: usize) -> I::Ints;
    /// Scale 0 is the levels', and 1 the minimums'.
    fn scale(tile: Tile<I>, index: usize) -> I::Floats;

    /// The bytes for steps `2 * pair` and the next, as [`Isa::zip_quads`] gives them.
    #[inline(always)]
    fn zipped_levels(tile: Tile<I>, run: usize, pair: usize) -> [I::Ints; 2] {
        tile.isa.zip_quads([Self::levels(tile, run, 2 * pair), Self::levels(tile, run, 2 * pair + 1)])
    }
}

/// A run's sum as whole lanes, times its group's sub-scale if it has one.
#[inline(always)]
pub fn scaled<I: Isa, K: Family, S: Source<I>>(tile: Tile<I>, run: usize, sum: I::Ints) -> I::Ints {
    if const { Scheme::<I, K>::GROUPS > 1 } {
        tile.isa.scale_sum(sum, S::sub_scale(tile, Scheme::<I, K>::group(run)))
    } else {
        tile.isa.finish_sum(sum)
    }
}

/// Blocks of a panel.
pub struct Packed<I, F>(PhantomData<(I, F)>);

impl<I: Isa, F: Quantised> Source<I> for Packed<I, F> {
    const BLOCK_BYTES: usize = PANEL * F::DTYPE.block_bytes();
    const PARTS: usize = F::DTYPE.block_len() / F::Family::BLOCK_LEN;
    const UNPACKS: bool = true;
    const SLICE: usize = F::SLICE;
    const REQUESTED_BYTES: usize = Self::PART_BYTES;

    #[inline(always)]
    fn run_at(turn: usize) -> usize {
        F::quad_at(Scheme::<I, F::Family>::first_quad(turn)) / Scheme::<I, F::Family>::RUN_LEN
    }

    #[inline(always)]
    fn levels(tile: Tile<I>, run: usize, step: usize) -> I::Ints {
        Self::summed(tile.isa, F::levels(tile, Scheme::<I, F::Family>::first_quad(run) + step))
    }

    #[inline(always)]
    fn sub_scale(tile: Tile<I>, group: usize) -> I::Ints {
        F::sub_scale(tile, group)
    }

    #[inline(always)]
    fn minimums(tile: Tile<I>, pair: usize) -> I::Ints {
        let isa = tile.isa;
        isa.and(isa.shift_right(F::minimums(tile, pair / 2), pair % 2 * 8), isa.splat_int(0x00ff_00ff))
    }

    #[inline(always)]
    fn scale(tile: Tile<I>, index: usize) -> I::Floats {
        F::scale(tile, index)
    }
}

impl<I: Isa, F: Quantised> Packed<I, F> {
    pub const PART_BYTES: usize = Self::BLOCK_BYTES / Self::PARTS;

    /// A tile asks for its share of a later block, spread evenly and never more than a line apart.
    #[inline(always)]
    pub fn look_ahead_of_quad(tile: Tile<I>, quad: usize) {
        let (share, quads) = (Self::PART_BYTES / TILES, F::Family::BLOCK_LEN / 4);
        if quad.is_multiple_of(1 << (quads * VECTOR_BYTES / share).max(1).ilog2()) {
            prefetch(tile.block, (tile.part * TILES + tile.index) * share + quad * share / quads);
        }
    }

    /// What a run sums, of the levels or indices that a format gives.
    #[inline(always)]
    pub fn summed(isa: I, stored: I::Ints) -> I::Ints {
        match const { (F::TABLE, Scheme::<I, F::Family>::LOWERED) } {
            (None, false) => stored,
            (None, true) => isa.xor(stored, isa.splat_byte(128)),
            (Some(table), false) => isa.look_up(table, stored),
            (Some(table), true) => isa
                .look_up((u128::from_le_bytes(table) ^ u128::from_le_bytes([128; 16])).to_le_bytes(), stored),
        }
    }
}

/// Unpacked blocks of `WIDTH` tiles, as `[block][vector][tile]`. Levels are zipped where there are squares.
pub struct Unpacked<I, K, const WIDTH: usize>(PhantomData<(I, K)>);

impl<I: Isa, K: Family, const WIDTH: usize> Unpacked<I, K, WIDTH> {
    /// A block's levels come first. These are the first vectors of its other parts.
    const SUB_SCALES: usize = Scheme::<I, K>::RUNS * Scheme::<I, K>::RUN_LEN;
    const MINIMUMS: usize =
        Self::SUB_SCALES + if Scheme::<I, K>::GROUPS > 1 { Scheme::<I, K>::GROUPS } else { 0 };
    const SCALES: usize = Self::MINIMUMS + Scheme::<I, K>::PAIRS;
    const END: usize = Self::SCALES + if K::HAS_MINIMUMS { 2 } else { 1 };

    /// Unpacks the blocks, and returns the part of the buffer that holds them.
    pub fn fill<'p, F: Quantised<Family = K>>(
        isa: I,
        first_tile: usize,
        blocks: &[u8],
        buffer: &'p mut [u8],
    ) -> &'p [u8] {
        let len = blocks.len() / Packed::<I, F>::PART_BYTES * Self::BLOCK_BYTES;
        vectorised!(isa, {
            // This changes nothing, but spares each load a bounds check.
            let first_tile = first_tile.min(TILES - WIDTH);
            let blocks = blocks.chunks_exact(Packed::<I, F>::BLOCK_BYTES);
            for (block, parts) in
                blocks.zip(buffer.chunks_exact_mut(Packed::<I, F>::PARTS * Self::BLOCK_BYTES))
            {
                for part in 0..Packed::<I, F>::PARTS {
                    let unpacked = &mut parts[part * Self::BLOCK_BYTES..][..Self::BLOCK_BYTES];
                    for index in first_tile..first_tile + WIDTH {
                        Self::fill_tile::<F>(Tile { isa, block, index, part }, unpacked);
                    }
                }
            }
        });
        &buffer[..len]
    }

    #[inline(always)]
    fn fill_tile<F: Quantised<Family = K>>(tile: Tile<I>, unpacked: &mut [u8]) {
        F::each_quad(
            tile,
            #[inline(always)]
            |quad, stored| {
                Packed::<I, F>::look_ahead_of_quad(tile, quad);
                Self::store(unpacked, tile, quad, Packed::<I, F>::summed(tile.isa, stored));
            },
        );
        if const { I::SQUARES } {
            for pair in 0..Self::SUB_SCALES / 2 {
                let zipped =
                    tile.isa.zip_quads(Self::zipped_levels(Tile { block: unpacked, ..tile }, 0, pair));
                Self::store(unpacked, tile, 2 * pair, zipped[0]);
                Self::store(unpacked, tile, 2 * pair + 1, zipped[1]);
            }
        }
        if const { Scheme::<I, K>::GROUPS > 1 } {
            unrolled!(if { I::UNROLLS }, for group in 0..{ Scheme::<I, K>::GROUPS } {
                Self::store(unpacked, tile, Self::SUB_SCALES + group, F::sub_scale(tile, group));
            });
        }
        for pair in 0..Scheme::<I, K>::PAIRS {
            Self::store(unpacked, tile, Self::MINIMUMS + pair, Packed::<I, F>::minimums(tile, pair));
        }
        for index in 0..Self::END - Self::SCALES {
            Self::store(unpacked, tile, Self::SCALES + index, F::scale(tile, index));
        }
    }

    #[inline(always)]
    fn store(unpacked: &mut [u8], tile: Tile<I>, index: usize, vector: impl Pod) {
        unpacked[Self::position(tile, index)..][..VECTOR_BYTES].copy_from_slice(bytes_of(&vector));
    }

    #[inline(always)]
    fn position(tile: Tile<I>, index: usize) -> usize {
        (index * WIDTH + tile.index % WIDTH) * VECTOR_BYTES
    }
}

impl<I: Isa, K: Family, const WIDTH: usize> Source<I> for Unpacked<I, K, WIDTH> {
    const BLOCK_BYTES: usize = Self::END * WIDTH * VECTOR_BYTES;
    const UNPACKS: bool = false;
    const REQUESTED_BYTES: usize = 4 * K::BLOCK_LEN * TILES / WIDTH;

    #[inline(always)]
    fn levels(tile: Tile<I>, run: usize, step: usize) -> I::Ints {
        if const { I::SQUARES } {
            return tile.isa.unzip_quads(Self::zipped_levels(tile, run, step / 2))[step % 2];
        }
        load(tile.block, Self::position(tile, run * Scheme::<I, K>::RUN_LEN + step))
    }

    #[inline(always)]
    fn zipped_levels(tile: Tile<I>, run: usize, pair: usize) -> [I::Ints; 2] {
        let first = run * Scheme::<I, K>::RUN_LEN + 2 * pair;
        [load(tile.block, Self::position(tile, first)), load(tile.block, Self::position(tile, first + 1))]
    }

    #[inline(always)]
    fn sub_scale(tile: Tile<I>, group: usize) -> I::Ints {
        load(tile.block, Self::position(tile, Self::SUB_SCALES + group))
    }

    #[inline(always)]
    fn minimums(tile: Tile<I>, pair: usize) -> I::Ints {
        load(tile.block, Self::position(tile, Self::MINIMUMS + pair))
    }

    #[inline(always)]
    fn scale(tile: Tile<I>, index: usize) -> I::Floats {
        load(tile.block, Self::position(tile, Self::SCALES + index))
    }
}
