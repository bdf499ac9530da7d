//! Rounded activations times a band of quantised weights: the walk over chunks, strips and tokens.

use std::ops::Range;

use bytemuck::{cast, cast_slice, cast_slice_mut};

use super::scheme::Scheme;
use super::source::{Packed, Panel, Source};
use super::tile::Tile;
use super::{Task, lone};
use crate::formats::{Quantised, STRIPS, Unpacking, families::Family};
use crate::simd::{Isa, LANES, Stream, vectorised};

/// The tokens in a full tile.
const HEIGHT: usize = 4;
/// From this many tokens on, unpacking once repays the trip through a panel.
const PANEL_TOKENS: usize = 6 * HEIGHT;

/// One token's results for a band.
pub type Sums = [[f32; LANES]; STRIPS];

type Routine<I> = fn(I, blocks: &[u8], records: &[i32], &mut [Sums], first_strip: usize, &mut Stream);
type Lone<I> = fn(I, blocks: &[u8], records: &[i32], &mut Sums);
type Fill<I> = for<'p> fn(I, first_strip: usize, blocks: &[u8], panel: &'p mut [u8]) -> &'p [u8];

/// A routine that adds a chunk to the sums of whole tiles.
struct Sweep<I> {
    run: Routine<I>,
    /// The tokens and the strips of a tile.
    shape: [usize; 2],
    /// How often a tile advances its stream for each block.
    requests: usize,
}

/// A sweep, and the tokens of a task that it takes.
type Pass<'a, I> = (&'a Sweep<I>, Range<usize>);
type Passes<'a, I, const MOST: usize> = [Option<Pass<'a, I>>; MOST];

/// A format's routines. Those that read a panel are its family's, and so are compiled once.
struct Kernels<I> {
    block_bytes: usize,
    chunk_blocks: usize,
    /// The size of a chunk of a token's records.
    chunk_words: usize,
    fill: Fill<I>,
    /// From a panel: full tiles, and single tokens if `packed` has nothing for those.
    panel: [Option<Sweep<I>>; 2],
    /// From the band: full tiles, pairs and single tokens.
    packed: [Option<Sweep<I>>; 3],
    /// For a token that has nothing to share a panel with.
    lone: Option<Lone<I>>,
}

pub fn panel_len<I: Isa, F: Quantised>() -> usize {
    Scheme::<I, F::Family>::CHUNK_BLOCKS * Panel::<I, F::Family, STRIPS>::BLOCK_BYTES / size_of::<f32>()
}

pub fn multiply<I: Isa, F: Quantised>(isa: I, task: Task) {
    const { &if I::MANY_REGISTERS { Kernels::of::<F, STRIPS>() } else { Kernels::of::<F, 1>() } }
        .walk(isa, task);
}

impl<I: Isa> Sweep<I> {
    const fn of<K: Family, S: Source<I>, const TOKENS: usize, const WIDTH: usize>() -> Option<Self> {
        let requests = Scheme::<I, K>::RUNS * S::REQUESTS;
        Some(Self { run: sweep::<I, K, S, TOKENS, WIDTH>, shape: [TOKENS, WIDTH], requests })
    }
}

impl<I: Isa> Kernels<I> {
    const fn of<F: Quantised, const WIDTH: usize>() -> Self {
        let (few, lone) =
            (matches!(F::UNPACKING, Unpacking::FewTokens), matches!(F::UNPACKING, Unpacking::LoneToken));
        Self {
            block_bytes: Packed::<I, F>::BLOCK_BYTES,
            chunk_blocks: Scheme::<I, F::Family>::CHUNK_BLOCKS,
            chunk_words: Scheme::<I, F::Family>::CHUNK_WORDS,
            fill: Panel::<I, F::Family, WIDTH>::fill::<F>,
            panel: [
                Sweep::of::<F::Family, Panel<I, F::Family, WIDTH>, HEIGHT, WIDTH>(),
                if lone { Sweep::of::<F::Family, Panel<I, F::Family, WIDTH>, 1, WIDTH>() } else { None },
            ],
            packed: [
                if few && I::UNROLLS { Sweep::of::<F::Family, Packed<I, F>, HEIGHT, WIDTH>() } else { None },
                if few && I::UNROLLS { Sweep::of::<F::Family, Packed<I, F>, 2, WIDTH>() } else { None },
                if lone { None } else { Sweep::of::<F::Family, Packed<I, F>, 1, STRIPS>() },
            ],
            lone: if lone { Some(lone::sweep::<I, F>) } else { None },
        }
    }

    /// Deals the tokens out, first to the tallest tiles. Returns the passes over a panel, and those over the band.
    fn passes(&self, tokens: usize) -> (Passes<'_, I, 2>, Passes<'_, I, 3>) {
        let (uses_panel, mut end) = (tokens >= PANEL_TOKENS || self.packed[0].is_none(), 0);
        let mut deal = |height: usize| {
            let start = end;
            end += (tokens - start) / height * height;
            (end > start).then_some(start..end)
        };
        let panel = self.panel.each_ref().map(|sweep| sweep.as_ref().filter(|_| uses_panel));
        (
            panel.map(|sweep| Some((sweep?, deal(sweep?.shape[0])?))),
            self.packed.each_ref().map(|sweep| sweep.as_ref().zip(deal(sweep.as_ref()?.shape[0]))),
        )
    }

    #[inline(never)]
    fn walk(&self, isa: I, Task { band, input, shape, tokens, sums, panel }: Task) {
        sums.fill(0.0);
        let (words, panel, sums) = (self.chunk_words, cast_slice_mut(panel), cast_slice_mut::<_, Sums>(sums));
        let (from_panel, from_band) = self.passes(tokens.len());
        let passes = from_panel.iter().chain(&from_band).flatten();
        let requests: usize = passes
            .map(|(Sweep { shape, requests, .. }, part)| {
                part.len() * STRIPS / (shape[0] * shape[1]) * requests
            })
            .sum();

        let chunk_bytes = self.chunk_blocks * self.block_bytes;
        let input_chunks = cast_slice::<u8, i32>(input).chunks(shape[0] * words);
        for (blocks, records) in band.chunks(chunk_bytes).zip(input_chunks) {
            let records = &records[tokens.start * words..];
            if let (Some(lone), [sums]) = (self.lone, &mut *sums) {
                lone(isa, blocks, records, sums);
                continue;
            }
            let ahead =
                &mut Stream::ahead_of(blocks, chunk_bytes, blocks.len() / self.block_bytes * requests);
            let mut run = |(sweep, part): &Pass<I>, blocks: &[u8], strip: usize| {
                (sweep.run)(
                    isa,
                    blocks,
                    &records[part.start * words..],
                    &mut sums[part.clone()],
                    strip,
                    ahead,
                );
            };
            if let Some((sweep, _)) = from_panel.iter().flatten().next() {
                for strip in (0..STRIPS).step_by(sweep.shape[1]) {
                    let unpacked = (self.fill)(isa, strip, blocks, panel);
                    from_panel.iter().flatten().for_each(|pass| run(pass, unpacked, strip));
                }
            }
            for pass in from_band.iter().flatten() {
                (0..STRIPS).step_by(pass.0.shape[1]).for_each(|strip| run(pass, blocks, strip));
            }
        }
    }
}

/// Adds one chunk to the sums of `WIDTH` strips, `TOKENS` tokens at a time.
fn sweep<I: Isa, K: Family, S: Source<I>, const TOKENS: usize, const WIDTH: usize>(
    isa: I,
    blocks: &[u8],
    records: &[i32],
    sums: &mut [Sums],
    first_strip: usize,
    stream: &mut Stream,
) {
    vectorised!(isa, {
        // A copy stays in registers.
        let mut ahead = *stream;
        // This changes nothing, but tells the compiler that no load needs a bounds check.
        let first_strip = first_strip.min(STRIPS - WIDTH);
        let records = records.chunks_exact(TOKENS * Scheme::<I, K>::CHUNK_WORDS);
        for (sums, records) in sums.as_chunks_mut::<TOKENS>().0.iter_mut().zip(records) {
            let mut results = [[isa.splat(0.0); WIDTH]; TOKENS];
            for token in 0..TOKENS {
                for strip in 0..WIDTH {
                    results[token][strip] = cast(sums[token][first_strip + strip]);
                }
            }
            for (block, index) in blocks.chunks_exact(S::BLOCK_BYTES).zip(0..Scheme::<I, K>::CHUNK_BLOCKS) {
                Tile::<I, K, S, TOKENS, WIDTH>::new(isa, block, first_strip, records, index)
                    .add_to(&mut results, &mut ahead);
            }
            for token in 0..TOKENS {
                for strip in 0..WIDTH {
                    sums[token][first_strip + strip] = cast(results[token][strip]);
                }
            }
        }
        *stream = ahead;
    });
}
