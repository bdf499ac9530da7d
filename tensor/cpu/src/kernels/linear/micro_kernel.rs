//! The innermost step of a quantised matmul: one block of a few tiles times a few tokens.
//!
//! It serves prefill and decoding alike. A block is summed exactly, in integers, and blocks are added to
//! one `f32` in ascending order, so a token's result does not depend on the micro-kernel that it falls in.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::cast;

use super::scheme::Scheme;
use super::source::{Source, scaled};
use crate::formats::{TILES, Tile, families::Family};
use crate::simd::{Isa, LANES, Stream, VECTOR_BYTES, request_soon, unrolled};

pub struct MicroKernel<'a, I, K, S, const TOKENS: usize, const WIDTH: usize> {
    isa: I,
    block: &'a [u8],
    first_tile: usize,
    part: usize,
    /// From the first token's record to the end of the last's.
    records: &'a [i32],
    kinds: PhantomData<(K, S)>,
}

impl<'a, I: Isa, K: Family, S: Source<I>, const TOKENS: usize, const WIDTH: usize>
    MicroKernel<'a, I, K, S, TOKENS, WIDTH>
{
    /// Unpacking is cheaper when positions and shifts are constants. But a whole block's code would overflow the
    /// processor's cache of decoded instructions, so the runs of a slice are unrolled at a time.
    const UNROLLED_RUNS: usize =
        if I::UNROLLS { Scheme::<I, K>::RUNS / K::BLOCK_LEN.div_ceil(S::SLICE) } else { 1 };
    pub const SLICES: usize = Scheme::<I, K>::RUNS / Self::UNROLLED_RUNS;
    /// How often it advances its stream.
    pub const REQUESTS: usize =
        (S::REQUESTED_BYTES * WIDTH / TILES / Self::SLICES).div_ceil(VECTOR_BYTES) * Self::SLICES;

    /// The micro-kernel for block `index` of the tokens' chunk, which meets all or a part of `block`.
    #[inline(always)]
    pub fn new(isa: I, block: &'a [u8], first_tile: usize, chunk: &'a [i32], index: usize) -> Self {
        let words = Scheme::<I, K>::RECORD_WORDS;
        let records = &chunk[index * words..][..(TOKENS - 1) * Scheme::<I, K>::CHUNK_WORDS + words];
        Self { isa, block, first_tile, part: index % S::PARTS, records, kinds: PhantomData }
    }

    /// Asks for the same block of the next micro-kernel's tokens. A prompt's records outgrow the caches, and are read
    /// in too many short pieces for the processor to foresee.
    #[inline(always)]
    pub fn request_next_tokens(&self) {
        for token in TOKENS..2 * TOKENS {
            for word in (0..Scheme::<I, K>::RECORD_WORDS).step_by(LANES) {
                request_soon(self.records, token * Scheme::<I, K>::CHUNK_WORDS + word);
            }
        }
    }

    #[inline(always)]
    pub fn add_to(&self, results: &mut [[I::Floats; WIDTH]; TOKENS], ahead: &mut Stream) {
        let mut totals = [[self.isa.splat_int(0); WIDTH]; TOKENS];
        for slice in 0..Self::SLICES {
            self.add_slice(slice, &mut totals, ahead);
        }
        self.finish(&totals, results);
    }

    #[inline(always)]
    pub fn add_slice(&self, slice: usize, totals: &mut [[I::Ints; WIDTH]; TOKENS], ahead: &mut Stream) {
        unrolled!(if { I::UNROLLS }, for run in 0..{ Self::UNROLLED_RUNS } {
            self.add_run(slice * Self::UNROLLED_RUNS + run, totals, ahead);
        });
    }

    /// Scales the totals of all slices, and adds them to the results.
    #[inline(always)]
    pub fn finish(&self, totals: &[[I::Ints; WIDTH]; TOKENS], results: &mut [[I::Floats; WIDTH]; TOKENS]) {
        let isa = self.isa;
        for tile in 0..WIDTH {
            let scale = S::scale(self.tile(tile), 0);
            for token in 0..TOKENS {
                let mut product = isa.mul(isa.ints_to_floats(totals[token][tile]), scale);
                if const { K::HAS_MINIMUMS } {
                    product = isa.mul_add(self.offsets(token, tile), S::scale(self.tile(tile), 1), product);
                }
                results[token][tile] = isa.mul_add(product, cast(self.word(token, 0)), results[token][tile]);
            }
        }
    }

    #[inline(always)]
    fn add_run(&self, turn: usize, totals: &mut [[I::Ints; WIDTH]; TOKENS], ahead: &mut Stream) {
        let (isa, run) = (self.isa, S::run_at(turn));
        let mut sums = [[isa.splat_int(0); WIDTH]; TOKENS];
        if const { !K::HAS_MINIMUMS } {
            for token in 0..TOKENS {
                sums[token] = [self.word(token, 1 + run); WIDTH];
            }
        }
        if const { I::SQUARES && TOKENS.is_multiple_of(2) } {
            self.add_squares(turn, &mut sums, ahead);
        } else {
            unrolled!(if { I::UNROLLS }, for step in 0..{ Scheme::<I, K>::RUN_LEN } {
                Self::look_ahead(turn, step..step + 1, ahead);
                self.add_quad(run, step, &mut sums);
            });
        }
        for tile in 0..WIDTH {
            for token in 0..TOKENS {
                let sum = scaled::<I, K, S>(self.tile(tile), run, sums[token][tile]);
                totals[token][tile] = isa.add(totals[token][tile], sum);
            }
        }
    }

    /// Makes the share of requests that falls to these steps of a run.
    #[inline(always)]
    fn look_ahead(turn: usize, steps: Range<usize>, ahead: &mut Stream) {
        let first = turn % Self::UNROLLED_RUNS * Scheme::<I, K>::RUN_LEN;
        let made_before = |step: usize| (first + step) * Self::REQUESTS / (K::BLOCK_LEN / 4);
        for _ in made_before(steps.start)..made_before(steps.end) {
            ahead.advance::<I>();
        }
    }

    /// Four columns: each token's bytes are broadcast from memory and shared by all the rows.
    #[inline(always)]
    fn add_quad(&self, run: usize, step: usize, sums: &mut [[I::Ints; WIDTH]; TOKENS]) {
        let position = 1 + Scheme::<I, K>::CORRECTIONS + Scheme::<I, K>::first_quad(run) + step;
        for tile in 0..WIDTH {
            let levels = S::levels(self.tile(tile), run, step);
            for token in 0..TOKENS {
                sums[token][tile] = self.isa.dot(sums[token][tile], levels, self.word(token, position));
            }
        }
    }

    /// A whole run, two tokens and eight columns at a time.
    #[inline(always)]
    fn add_squares(&self, turn: usize, sums: &mut [[I::Ints; WIDTH]; TOKENS], ahead: &mut Stream) {
        let run = S::run_at(turn);
        let (isa, first) = (self.isa, 1 + Scheme::<I, K>::CORRECTIONS + Scheme::<I, K>::first_quad(run));
        self.swap_squares(sums);
        unrolled!(if { I::UNROLLS }, for pair in 0..{ Scheme::<I, K>::RUN_LEN / 2 } {
            Self::look_ahead(turn, 2 * pair..2 * pair + 2, ahead);
            for tile in 0..WIDTH {
                let zipped = S::zipped_levels(self.tile(tile), run, pair);
                for index in 0..TOKENS {
                    let at = index / 2 * 2 * Scheme::<I, K>::CHUNK_WORDS + first + 2 * pair;
                    let next = at + Scheme::<I, K>::CHUNK_WORDS;
                    let tokens = [[self.records[at], self.records[at + 1]], [self.records[next], self.records[next + 1]]];
                    sums[index][tile] = isa.dot_squares(sums[index][tile], zipped[index % 2], tokens);
                }
            }
        });
        self.swap_squares(sums);
    }

    #[inline(always)]
    fn swap_squares(&self, sums: &mut [[I::Ints; WIDTH]; TOKENS]) {
        for [first, second] in sums.as_chunks_mut().0 {
            for tile in 0..WIDTH {
                [first[tile], second[tile]] = self.isa.swap_squares([first[tile], second[tile]]);
            }
        }
    }

    /// Minus the sum of each group's activations times its minimum.
    #[inline(always)]
    fn offsets(&self, token: usize, tile: usize) -> I::Floats {
        if const { Scheme::<I, K>::GROUPS == 1 } {
            return cast(self.word(token, 1));
        }
        let mut total = self.isa.splat_int(0);
        for pair in 0..Scheme::<I, K>::PAIRS {
            total =
                self.isa.dot_halves(total, S::minimums(self.tile(tile), pair), self.word(token, 1 + pair));
        }
        self.isa.ints_to_floats(total)
    }

    #[inline(always)]
    fn tile(&self, tile: usize) -> Tile<'a, I> {
        Tile { isa: self.isa, block: self.block, index: self.first_tile + tile, part: self.part }
    }

    /// A word of a token's record, in every lane.
    #[inline(always)]
    fn word(&self, token: usize, index: usize) -> I::Ints {
        self.isa.splat_int(self.records[token * Scheme::<I, K>::CHUNK_WORDS + index])
    }
}
