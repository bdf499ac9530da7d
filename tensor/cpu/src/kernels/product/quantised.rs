//! Rounded activations times a band of quantised weights.
//!
//! One tile serves prompts and decoding. It sums each block exactly, in integers, and adds the blocks to
//! one `f32` in ascending order, so a token's result does not depend on the tile that it falls in.

use bytemuck::{cast, cast_slice, cast_slice_mut};

use super::Task;
use super::scheme::{CHUNK, Scheme};
use super::source::{Packed, Panel, Part, Source};
use crate::formats::{Quantised, STRIPS};
use crate::simd::{Isa, LANES, unrolled};

/// The tokens in a full tile.
const HEIGHT: usize = 4;
/// From this many tokens on, unpacking once repays the trip through a panel.
const PANEL_TOKENS: usize = 3 * HEIGHT;

/// One token's results for a band.
type Sums = [[f32; LANES]; STRIPS];

pub fn panel_len<I: Isa, F: Quantised>() -> usize {
    CHUNK / Scheme::<I, F>::BLOCK_LEN * Panel::<I, F, STRIPS>::BLOCK_BYTES / size_of::<f32>()
}

pub fn multiply<I: Isa, F: Quantised>(isa: I, Task { band, input, shape, tokens, sums, panel }: Task) {
    let (words, panel) = (Scheme::<I, F>::CHUNK_WORDS, cast_slice_mut(panel));
    let chunk_bytes = CHUNK / Scheme::<I, F>::BLOCK_LEN * <Packed<F> as Source<I>>::BLOCK_BYTES;
    sums.fill(0.0);
    let sums: &mut [Sums] = cast_slice_mut(sums);
    let (tiled, single) = sums.split_at_mut(tokens.len() / HEIGHT * HEIGHT);
    for (blocks, records) in
        band.chunks(chunk_bytes).zip(cast_slice::<u8, i32>(input).chunks(shape[0] * words))
    {
        let (tiled_records, single_records) = records[tokens.start * words..].split_at(tiled.len() * words);
        if const { I::MANY_REGISTERS } {
            full_tiles::<I, F, STRIPS>(isa, blocks, tiled_records, tiled, panel);
        } else {
            full_tiles::<I, F, 1>(isa, blocks, tiled_records, tiled, panel);
        }
        sweep::<I, F, _, 1, STRIPS>(isa, Packed::<F>::from_strip(0), blocks, single_records, single, 0);
    }
}

fn full_tiles<I: Isa, F: Quantised, const WIDTH: usize>(
    isa: I,
    blocks: &[u8],
    records: &[i32],
    sums: &mut [Sums],
    panel: &mut [u8],
) {
    for strip in (0..STRIPS).step_by(WIDTH) {
        let packed = Packed::<F>::from_strip(strip);
        if sums.len() < PANEL_TOKENS {
            sweep::<I, F, _, HEIGHT, WIDTH>(isa, packed, blocks, records, sums, strip);
        } else {
            let (source, blocks) = isa.enter(
                #[inline(always)]
                || Panel::<I, F, WIDTH>::fill(isa, packed, blocks, panel),
            );
            sweep::<I, F, _, HEIGHT, WIDTH>(isa, source, blocks, records, sums, strip);
        }
    }
}

/// Adds one chunk to the sums of `WIDTH` strips, `TOKENS` tokens at a time.
#[inline(always)]
fn sweep<I: Isa, F: Quantised, S: Source<I>, const TOKENS: usize, const WIDTH: usize>(
    isa: I,
    source: S,
    blocks: &[u8],
    records: &[i32],
    sums: &mut [Sums],
    first_strip: usize,
) {
    isa.enter(
        #[inline(always)]
        || {
            let (words, record_words) = (Scheme::<I, F>::CHUNK_WORDS, Scheme::<I, F>::RECORD_WORDS);
            for (sums, records) in
                sums.as_chunks_mut::<TOKENS>().0.iter_mut().zip(records.chunks_exact(TOKENS * words))
            {
                let mut results = [[isa.splat(0.0); WIDTH]; TOKENS];
                for token in 0..TOKENS {
                    for strip in 0..WIDTH {
                        results[token][strip] = cast(sums[token][first_strip + strip]);
                    }
                }
                for (block, index) in
                    blocks.chunks_exact(S::BLOCK_BYTES).zip(0..CHUNK / Scheme::<I, F>::BLOCK_LEN)
                {
                    let records = &records[index * record_words..][..(TOKENS - 1) * words + record_words];
                    Tile::<I, F, S, TOKENS, WIDTH> {
                        isa,
                        source,
                        block,
                        records,
                        format: std::marker::PhantomData,
                    }
                    .add_to(&mut results);
                }
                for token in 0..TOKENS {
                    for strip in 0..WIDTH {
                        sums[token][first_strip + strip] = cast(results[token][strip]);
                    }
                }
            }
        },
    );
}

/// One block of `WIDTH` strips, and of `TOKENS` tokens.
#[derive(Clone, Copy)]
struct Tile<'a, I, F, S, const TOKENS: usize, const WIDTH: usize> {
    isa: I,
    source: S,
    block: &'a [u8],
    records: &'a [i32],
    format: std::marker::PhantomData<F>,
}

impl<I: Isa, F: Quantised, S: Source<I>, const TOKENS: usize, const WIDTH: usize>
    Tile<'_, I, F, S, TOKENS, WIDTH>
{
    #[inline(always)]
    fn add_to(self, results: &mut [[I::Floats; WIDTH]; TOKENS]) {
        let isa = self.isa;
        let mut totals = [[isa.splat_int(0); WIDTH]; TOKENS];
        for run in 0..Scheme::<I, F>::RUNS {
            self.source.look_ahead(self.block, run);
            let sums = self.run(run);
            for strip in 0..WIDTH {
                for token in 0..TOKENS {
                    totals[token][strip] =
                        isa.add(totals[token][strip], self.scaled(sums[token][strip], strip, run));
                }
            }
        }
        for strip in 0..WIDTH {
            let scale = cast(self.part(strip, Part::Scale { index: 0 }));
            for token in 0..TOKENS {
                let mut product = isa.mul(isa.ints_to_floats(totals[token][strip]), scale);
                if const { Scheme::<I, F>::HAS_MINIMUMS } {
                    let minimum_scale = cast(self.part(strip, Part::Scale { index: 1 }));
                    product =
                        isa.mul_add(isa.ints_to_floats(self.offsets(token, strip)), minimum_scale, product);
                }
                results[token][strip] =
                    isa.mul_add(product, cast(self.word(token, 0)), results[token][strip]);
            }
        }
    }

    /// The inner loop.
    #[inline(always)]
    fn run(self, run: usize) -> [[I::Ints; WIDTH]; TOKENS] {
        let mut sums = [[self.isa.splat_int(0); WIDTH]; TOKENS];
        if const { !Scheme::<I, F>::HAS_MINIMUMS } {
            for token in 0..TOKENS {
                sums[token] = [self.word(token, 1 + run); WIDTH];
            }
        }
        let first = 1 + Scheme::<I, F>::CORRECTIONS + Scheme::<I, F>::first_quad(run);
        unrolled!(for step in 0..{ Scheme::<I, F>::RUN_LEN } {
            let mut levels = [self.isa.splat_int(0); WIDTH];
            for strip in 0..WIDTH {
                levels[strip] = self.part(strip, Part::Levels { run, step });
            }
            for token in 0..TOKENS {
                let quad = self.word(token, first + step);
                for strip in 0..WIDTH {
                    sums[token][strip] = self.isa.dot(sums[token][strip], levels[strip], quad);
                }
            }
        });
        sums
    }

    /// A run's sum, times what its levels stand for.
    #[inline(always)]
    fn scaled(self, sum: I::Ints, strip: usize, run: usize) -> I::Ints {
        let isa = self.isa;
        if const { Scheme::<I, F>::GROUPS > 1 } {
            isa.scale_sum(sum, self.part(strip, Part::Multiplier { group: Scheme::<I, F>::group(run) }))
        } else if const { Scheme::<I, F>::NIBBLES } {
            isa.scale_sum(sum, isa.splat_int([0x0010_0010, 0x0001_0001][run]))
        } else {
            isa.finish_sum(sum)
        }
    }

    /// Minus the sum of each group's activations times its minimum.
    #[inline(always)]
    fn offsets(self, token: usize, strip: usize) -> I::Ints {
        let mut total = self.isa.splat_int(0);
        for pair in 0..Scheme::<I, F>::PAIRS {
            total = self.isa.dot_halves(
                total,
                self.part(strip, Part::Minimums { pair }),
                self.word(token, 1 + pair),
            );
        }
        total
    }

    #[inline(always)]
    fn part(self, strip: usize, part: Part) -> I::Ints {
        self.source.part(self.isa, self.block, strip, part)
    }

    /// A word of a token's record, in every lane.
    #[inline(always)]
    fn word(self, token: usize, index: usize) -> I::Ints {
        self.isa.splat_int(self.records[token * Scheme::<I, F>::CHUNK_WORDS + index])
    }
}
