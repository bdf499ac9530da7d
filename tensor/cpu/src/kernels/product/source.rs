//! Where a tile gets its weights: unpacked on the spot for a few tokens, or from a panel for many.

use std::marker::PhantomData;

use bytemuck::{bytes_of, cast};

use super::scheme::Scheme;
use crate::formats::{BAND, Quantised, Strip};
use crate::simd::{Isa, VECTOR_BYTES, load, prefetch};

/// How far ahead of their use packed weights are asked for.
const AHEAD: usize = 1024;

/// One vector of an unpacked block.
#[derive(Clone, Copy)]
pub enum Part {
    /// The bytes for one dot product of a run.
    Levels { run: usize, step: usize },
    /// A group's sub-scale.
    Multiplier { group: usize },
    /// A pair of groups' minimums, in the halves of each lane.
    Minimums { pair: usize },
    /// The bits of an `f32` scale: 0 is the levels', and 1 the minimums'.
    Scale { index: usize },
}

pub trait Source<I: Isa>: Copy {
    const BLOCK_BYTES: usize;

    /// A part of a block, for one of the tile's strips.
    fn part(self, isa: I, block: &[u8], strip: usize, part: Part) -> I::Ints;

    /// Asks for a run's share of the bytes that are needed soon.
    #[inline(always)]
    fn look_ahead(self, _block: &[u8], _run: usize) {}
}

/// Blocks of a band.
#[derive(Clone, Copy)]
pub struct Packed<F> {
    first_strip: usize,
    format: PhantomData<F>,
}

impl<F> Packed<F> {
    #[inline(always)]
    pub fn from_strip(first_strip: usize) -> Self {
        Self { first_strip, format: PhantomData }
    }
}

impl<I: Isa, F: Quantised> Source<I> for Packed<F> {
    const BLOCK_BYTES: usize = BAND * F::DTYPE.block_bytes();

    #[inline(always)]
    fn part(self, isa: I, block: &[u8], strip: usize, part: Part) -> I::Ints {
        let strip = Strip { isa, block, index: self.first_strip + strip };
        match part {
            Part::Levels { run, step } => {
                let levels = F::levels(strip, Scheme::<I, F>::first_quad(run) + step);
                match Scheme::<I, F>::NIBBLES {
                    true => isa.and(isa.shift_right(levels, 4 - run % 2 * 4), isa.splat_byte(15)),
                    false => levels,
                }
            }
            Part::Multiplier { group } => isa.multiplier(F::sub_scales(strip, group / 4), group % 4),
            Part::Minimums { pair } => isa
                .and(isa.shift_right(F::minimums(strip, pair / 2), pair % 2 * 8), isa.splat_int(0x00ff_00ff)),
            Part::Scale { index } => cast(strip.half(F::HALVES.start + 2 * index)),
        }
    }

    #[inline(always)]
    fn look_ahead(self, block: &[u8], run: usize) {
        let share = <Self as Source<I>>::BLOCK_BYTES / Scheme::<I, F>::RUNS;
        for line in 0..share.div_ceil(VECTOR_BYTES) {
            prefetch(block, AHEAD + run * share + line * VECTOR_BYTES);
        }
    }
}

/// Unpacked blocks of `WIDTH` strips, as `[block][part][strip]`.
#[derive(Clone, Copy)]
pub struct Panel<I, F, const WIDTH: usize>(PhantomData<(I, F)>);

impl<I: Isa, F: Quantised, const WIDTH: usize> Panel<I, F, WIDTH> {
    const LEVELS: usize = Scheme::<I, F>::RUNS * Scheme::<I, F>::RUN_LEN;
    const MULTIPLIERS: usize = if Scheme::<I, F>::GROUPS > 1 { Scheme::<I, F>::GROUPS } else { 0 };
    const SCALES: usize = if Scheme::<I, F>::HAS_MINIMUMS { 2 } else { 1 };

    /// Unpacks the blocks, and returns the part of the panel that holds them.
    #[inline(always)]
    pub fn fill<'p>(isa: I, packed: Packed<F>, blocks: &[u8], panel: &'p mut [u8]) -> (Self, &'p [u8]) {
        let blocks = blocks.chunks_exact(<Packed<F> as Source<I>>::BLOCK_BYTES);
        let panel = &mut panel[..blocks.len() * Self::BLOCK_BYTES];
        for (block, unpacked) in blocks.zip(panel.chunks_exact_mut(Self::BLOCK_BYTES)) {
            for run in 0..Scheme::<I, F>::RUNS {
                Source::<I>::look_ahead(packed, block, run);
                for step in 0..Scheme::<I, F>::RUN_LEN {
                    Self::store(isa, packed, block, Part::Levels { run, step }, unpacked);
                }
            }
            for group in 0..Self::MULTIPLIERS {
                Self::store(isa, packed, block, Part::Multiplier { group }, unpacked);
            }
            for pair in 0..Scheme::<I, F>::PAIRS {
                Self::store(isa, packed, block, Part::Minimums { pair }, unpacked);
            }
            for index in 0..Self::SCALES {
                Self::store(isa, packed, block, Part::Scale { index }, unpacked);
            }
        }
        (Self(PhantomData), panel)
    }

    #[inline(always)]
    fn store(isa: I, packed: Packed<F>, block: &[u8], part: Part, unpacked: &mut [u8]) {
        for strip in 0..WIDTH {
            let vector = packed.part(isa, block, strip, part);
            unpacked[Self::position(strip, part)..][..VECTOR_BYTES].copy_from_slice(bytes_of(&vector));
        }
    }

    #[inline(always)]
    fn position(strip: usize, part: Part) -> usize {
        let index = match part {
            Part::Levels { run, step } => run * Scheme::<I, F>::RUN_LEN + step,
            Part::Multiplier { group } => Self::LEVELS + group,
            Part::Minimums { pair } => Self::LEVELS + Self::MULTIPLIERS + pair,
            Part::Scale { index } => Self::LEVELS + Self::MULTIPLIERS + Scheme::<I, F>::PAIRS + index,
        };
        (index * WIDTH + strip) * VECTOR_BYTES
    }
}

impl<I: Isa, F: Quantised, const WIDTH: usize> Source<I> for Panel<I, F, WIDTH> {
    const BLOCK_BYTES: usize =
        (Self::LEVELS + Self::MULTIPLIERS + Scheme::<I, F>::PAIRS + Self::SCALES) * WIDTH * VECTOR_BYTES;

    #[inline(always)]
    fn part(self, _: I, block: &[u8], strip: usize, part: Part) -> I::Ints {
        load(block, Self::position(strip, part))
    }
}
