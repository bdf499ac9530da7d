//! Where a tile gets its weights: unpacked on the spot for a few tokens, or from a panel for many.

use std::marker::PhantomData;

use bytemuck::{bytes_of, cast};

use super::scheme::Scheme;
use crate::formats::{BAND, Quantised, STRIPS, Strip};
use crate::simd::{Isa, VECTOR_BYTES, load, prefetch};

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

pub trait Source<I: Isa> {
    const BLOCK_BYTES: usize;

    /// A part of a block, for one of the band's strips.
    fn part(isa: I, block: &[u8], strip: usize, part: Part) -> I::Ints;

    /// Asks for one step's share of the bytes that are needed soon.
    #[inline(always)]
    fn look_ahead(_block: &[u8], _run: usize, _step: usize) {}
}

/// Blocks of a band.
pub struct Packed<I, F>(PhantomData<(I, F)>);

impl<I: Isa, F: Quantised> Source<I> for Packed<I, F> {
    const BLOCK_BYTES: usize = BAND * F::DTYPE.block_bytes();

    #[inline(always)]
    fn part(isa: I, block: &[u8], strip: usize, part: Part) -> I::Ints {
        let strip = Strip { isa, block, index: strip };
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
    fn look_ahead(block: &[u8], run: usize, step: usize) {
        let share = Self::BLOCK_BYTES / Scheme::<I, F>::RUNS;
        let (lines, steps) = (share.div_ceil(VECTOR_BYTES), Scheme::<I, F>::RUN_LEN);
        for line in step * lines / steps..(step + 1) * lines / steps {
            prefetch(block, run * share + line * VECTOR_BYTES);
        }
    }
}

/// Unpacked blocks of `WIDTH` strips, as `[block][part][strip]`.
pub struct Panel<I, F, const WIDTH: usize>(PhantomData<(I, F)>);

impl<I: Isa, F: Quantised, const WIDTH: usize> Panel<I, F, WIDTH> {
    const LEVELS: usize = Scheme::<I, F>::RUNS * Scheme::<I, F>::RUN_LEN;
    const MULTIPLIERS: usize = if Scheme::<I, F>::GROUPS > 1 { Scheme::<I, F>::GROUPS } else { 0 };
    const SCALES: usize = if Scheme::<I, F>::HAS_MINIMUMS { 2 } else { 1 };

    /// Unpacks the blocks, and returns the part of the panel that holds them.
    #[inline(always)]
    pub fn fill<'p>(isa: I, first_strip: usize, blocks: &[u8], panel: &'p mut [u8]) -> &'p [u8] {
        // This changes nothing, but spares each load a bounds check.
        let first_strip = first_strip.min(STRIPS - WIDTH);
        let blocks = blocks.chunks_exact(Packed::<I, F>::BLOCK_BYTES);
        let panel = &mut panel[..blocks.len() * Self::BLOCK_BYTES];
        for (block, unpacked) in blocks.zip(panel.chunks_exact_mut(Self::BLOCK_BYTES)) {
            for run in 0..Scheme::<I, F>::RUNS {
                for step in 0..Scheme::<I, F>::RUN_LEN {
                    Packed::<I, F>::look_ahead(block, run, step);
                    Self::store(isa, first_strip, block, Part::Levels { run, step }, unpacked);
                }
            }
            for group in 0..Self::MULTIPLIERS {
                Self::store(isa, first_strip, block, Part::Multiplier { group }, unpacked);
            }
            for pair in 0..Scheme::<I, F>::PAIRS {
                Self::store(isa, first_strip, block, Part::Minimums { pair }, unpacked);
            }
            for index in 0..Self::SCALES {
                Self::store(isa, first_strip, block, Part::Scale { index }, unpacked);
            }
        }
        panel
    }

    #[inline(always)]
    fn store(isa: I, first_strip: usize, block: &[u8], part: Part, unpacked: &mut [u8]) {
        for strip in 0..WIDTH {
            let vector = Packed::<I, F>::part(isa, block, first_strip + strip, part);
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
        (index * WIDTH + strip % WIDTH) * VECTOR_BYTES
    }
}

impl<I: Isa, F: Quantised, const WIDTH: usize> Source<I> for Panel<I, F, WIDTH> {
    const BLOCK_BYTES: usize =
        (Self::LEVELS + Self::MULTIPLIERS + Scheme::<I, F>::PAIRS + Self::SCALES) * WIDTH * VECTOR_BYTES;

    #[inline(always)]
    fn part(_: I, block: &[u8], strip: usize, part: Part) -> I::Ints {
        load(block, Self::position(strip, part))
    }
}
