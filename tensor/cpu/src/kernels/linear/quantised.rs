//! Quantised activations times a panel of quantised weights: the walk over chunks, tiles and tokens.

use std::ops::Range;

use bytemuck::{cast, cast_slice, cast_slice_mut};

use super::lone::{self, Chunks};
use super::micro_kernel::MicroKernel;
use super::scheme::Scheme;
use super::source::{Packed, Source, Unpacked};
use super::{Task, outliers};
use crate::formats::{Quantised, TILES, Unpacking, families::Family};
use crate::simd::{Isa, LANES, Stream, vectorised};

/// The tokens in a full micro-kernel.
const HEIGHT: usize = 4;

/// One token's results for a panel.
pub type Sums = [[f32; LANES]; TILES];

type Routine<I> = fn(I, blocks: &[u8], records: &[i32], &mut [Sums], first_tile: usize, &mut Stream);
type Outliers<I> = fn(I, blocks: &[u8], centre: i32, records: &[i32], &mut [Sums], first_tile: usize);
type Lone<I> = fn(I, Chunks, records: &[i32], &mut [Sums], &mut Stream);
type Fill<I> = for<'p> fn(I, first_tile: usize, blocks: &[u8], buffer: &'p mut [u8]) -> &'p [u8];

/// A routine that adds a chunk to the sums of whole micro-kernels.
struct Sweep<I> {
    run: Routine<I>,
    /// The tokens and the tiles of a micro-kernel.
    shape: [usize; 2],
    /// How often a micro-kernel advances its stream for each block.
    requests: usize,
}

/// Some columns of a task's panels, and of the input from a task's first token on.
struct Chunk<'a> {
    blocks: Chunks<'a>,
    records: &'a [i32],
    /// The addresses that the chunk's stream runs ahead of.
    read: Range<usize>,
}

/// A sweep, and the tokens of a task that it takes.
type Pass<'a, I> = (&'a Sweep<I>, Range<usize>);

/// How a task's tokens are dealt out.
struct Passes<'a, I> {
    unpacked: [Option<Pass<'a, I>>; 2],
    packed: [Option<Pass<'a, I>>; 3],
    /// The token from which each is on its own.
    lone: usize,
    /// The tokens before this one read unpacked weights.
    split: usize,
    /// How often they all advance the stream for each block.
    requests: usize,
}

/// A format's routines. Those that read unpacked weights are its family's, and so are compiled once.
struct Kernels<I> {
    /// The packed size of one of the family's blocks.
    block_bytes: usize,
    chunk_blocks: usize,
    /// The size of a chunk of a token's records.
    chunk_words: usize,
    fill: Fill<I>,
    /// From unpacked weights: full micro-kernels, and single tokens if unpacking is too dear to repeat.
    unpacked: [Option<Sweep<I>>; 2],
    /// From the packed panel: micro-kernels of four, three and two tokens.
    packed: [Option<Sweep<I>>; 3],
    /// For a token that has nobody to share unpacked weights with.
    lone: Lone<I>,
    lone_requests: usize,
    /// How far ahead of its place a lone token must ask for weights.
    lead: usize,
    centre: i32,
    unpacked_outliers: Outliers<I>,
    packed_outliers: Outliers<I>,
}

pub fn buffer_len<I: Isa, F: Quantised>() -> usize {
    Scheme::<I, F::Family>::CHUNK_BLOCKS * Unpacked::<I, F::Family, TILES>::BLOCK_BYTES / size_of::<f32>()
}

pub fn multiply<I: Isa, F: Quantised>(isa: I, task: Task) {
    const { &if I::MANY_REGISTERS { Kernels::of::<F, TILES>() } else { Kernels::of::<F, 1>() } }
        .walk(isa, task);
}

impl<I: Isa> Sweep<I> {
    const fn of<K: Family, S: Source<I>, const TOKENS: usize, const WIDTH: usize>() -> Option<Self> {
        let requests = MicroKernel::<I, K, S, TOKENS, WIDTH>::REQUESTS;
        Some(Self { run: sweep::<I, K, S, TOKENS, WIDTH>, shape: [TOKENS, WIDTH], requests })
    }
}

impl<I: Isa> Kernels<I> {
    /// From this many tokens on, unpacking once repays the trip through a buffer.
    const UNPACKING_TOKENS: usize = if I::MANY_REGISTERS { 6 * HEIGHT } else { 3 * HEIGHT };

    const fn of<F: Quantised, const WIDTH: usize>() -> Self {
        let (few, lone) =
            (matches!(F::UNPACKING, Unpacking::FewTokens), matches!(F::UNPACKING, Unpacking::LoneToken));
        Self {
            block_bytes: Packed::<I, F>::PART_BYTES,
            chunk_blocks: Scheme::<I, F::Family>::CHUNK_BLOCKS,
            chunk_words: Scheme::<I, F::Family>::CHUNK_WORDS,
            fill: Unpacked::<I, F::Family, WIDTH>::fill::<F>,
            unpacked: [
                Sweep::of::<F::Family, Unpacked<I, F::Family, WIDTH>, HEIGHT, WIDTH>(),
                if lone { Sweep::of::<F::Family, Unpacked<I, F::Family, WIDTH>, 1, WIDTH>() } else { None },
            ],
            packed: [
                if few && I::UNROLLS { Sweep::of::<F::Family, Packed<I, F>, HEIGHT, WIDTH>() } else { None },
                if few && I::UNROLLS { Sweep::of::<F::Family, Packed<I, F>, 3, WIDTH>() } else { None },
                if few && I::UNROLLS { Sweep::of::<F::Family, Packed<I, F>, 2, WIDTH>() } else { None },
            ],
            lone: if lone { lone::look_up::<I, F> } else { lone::sweep::<I, F> },
            lone_requests: lone::Kernel::<I, F>::REQUESTS,
            lead: lone::lead::<F>(),
            centre: F::CENTRE,
            unpacked_outliers: outliers::add::<I, F::Family, Unpacked<I, F::Family, WIDTH>, WIDTH>,
            packed_outliers: outliers::add::<I, F::Family, Packed<I, F>, TILES>,
        }
    }

    /// Deals the tokens out, first to the tallest micro-kernels.
    fn passes(&self, tokens: usize) -> Passes<'_, I> {
        let (unpacks, mut end) = (tokens >= Self::UNPACKING_TOKENS || self.packed[0].is_none(), 0);
        let mut deal = |height: usize| {
            let start = end;
            end += (tokens - start) / height * height;
            (end > start).then_some(start..end)
        };
        let unpacked = self.unpacked.each_ref().map(|sweep| sweep.as_ref().filter(|_| unpacks));
        let unpacked = unpacked.map(|sweep| Some((sweep?, deal(sweep?.shape[0])?)));
        let packed = self.packed.each_ref().map(|sweep| sweep.as_ref().zip(deal(sweep.as_ref()?.shape[0])));
        let split = unpacked.iter().flatten().last().map_or(0, |(_, part)| part.end);
        let requests = |(Sweep { shape, requests, .. }, part): &Pass<I>| {
            part.len() * TILES / (shape[0] * shape[1]) * requests
        };
        let requests: usize = unpacked.iter().chain(&packed).flatten().map(requests).sum();
        Passes {
            unpacked,
            packed,
            lone: end,
            split,
            requests: requests + (tokens - end) * self.lone_requests,
        }
    }

    #[inline(never)]
    fn walk(&self, isa: I, Task { panel, input, shape, tokens, sums, buffer, spare }: Task) {
        sums.fill(0.0);
        let (sums, chunk_bytes): (&mut [Sums], _) =
            (cast_slice_mut(sums), self.chunk_blocks * self.block_bytes);
        // A decoding step's panels are short work, so they are spared the dealing of tokens.
        let passes = (tokens.len() > 1).then(|| self.passes(tokens.len()));
        let mut records = &cast_slice::<u8, i32>(input)[tokens.start * self.chunk_words..];
        let mut start = 0;
        while start < panel.len() {
            let bytes = start..panel.len().min(start + chunk_bytes);
            let blocks = Chunks {
                bytes: panel.part(isa, bytes.clone(), spare),
                len: bytes.len(),
                stride: panel.stride,
            };
            let chunk = Chunk { blocks, records, read: panel.addresses(bytes) };
            match &passes {
                Some(passes) => self.add_for_many(isa, passes, chunk, sums, cast_slice_mut(buffer)),
                None => self.add_for_one(isa, chunk, sums),
            }
            records = records.get(shape[0] * self.chunk_words..).unwrap_or_default();
            start += chunk_bytes;
        }
    }

    fn add_for_one(&self, isa: I, Chunk { blocks, records, read }: Chunk, sums: &mut [Sums]) {
        let ahead = &mut match sums.len() {
            1 => self.stream(blocks.len, read, self.lone_requests),
            _ => Stream::just_ahead_of(read, self.lead, blocks.len / self.block_bytes * self.lone_requests),
        };
        (self.lone)(isa, blocks, records, sums, ahead);
        if outliers::any(&records[..self.chunk_words]) {
            for (panel, sums) in sums.chunks_mut(1).enumerate() {
                (self.packed_outliers)(isa, blocks.of(panel), self.centre, records, sums, 0);
            }
        }
    }

    fn add_for_many(&self, isa: I, passes: &Passes<I>, chunk: Chunk, sums: &mut [Sums], buffer: &mut [u8]) {
        let (blocks, records, words, split) =
            (chunk.blocks.of(0), chunk.records, self.chunk_words, passes.split);
        let ahead = &mut self.stream(blocks.len(), chunk.read, passes.requests);
        let mut run = |(sweep, part): &Pass<I>, blocks: &[u8], tile: usize, sums: &mut [Sums]| {
            let (records, sums) = (&records[part.start * words..], &mut sums[part.clone()]);
            (sweep.run)(isa, blocks, records, sums, tile, ahead);
        };
        if let Some((sweep, _)) = passes.unpacked.iter().flatten().next() {
            for tile in (0..TILES).step_by(sweep.shape[1]) {
                let unpacked = (self.fill)(isa, tile, blocks, buffer);
                passes.unpacked.iter().flatten().for_each(|pass| run(pass, unpacked, tile, sums));
                (self.unpacked_outliers)(isa, unpacked, self.centre, records, &mut sums[..split], tile);
            }
        }
        for pass in passes.packed.iter().flatten() {
            (0..TILES).step_by(pass.0.shape[1]).for_each(|tile| run(pass, blocks, tile, sums));
        }
        for (token, sums) in sums.chunks_mut(1).enumerate().skip(passes.lone) {
            (self.lone)(isa, chunk.blocks, &records[token * words..], sums, ahead);
        }
        (self.packed_outliers)(isa, blocks, self.centre, &records[split * words..], &mut sums[split..], 0);
    }

    /// The requests for a later chunk, which the work on this one makes so many times for each block.
    fn stream(&self, len: usize, read: Range<usize>, requests: usize) -> Stream {
        let steps = len / self.block_bytes * requests;
        Stream::ahead_of(read, self.chunk_blocks * self.block_bytes, steps)
    }
}

/// Adds one chunk to the sums of `WIDTH` tiles, `TOKENS` tokens at a time.
fn sweep<I: Isa, K: Family, S: Source<I>, const TOKENS: usize, const WIDTH: usize>(
    isa: I,
    blocks: &[u8],
    records: &[i32],
    sums: &mut [Sums],
    first_tile: usize,
    stream: &mut Stream,
) {
    vectorised!(isa, {
        // A copy stays in registers.
        let mut ahead = *stream;
        // This changes nothing, but tells the compiler that no load needs a bounds check.
        let first_tile = first_tile.min(TILES - WIDTH);
        let records = records.chunks_exact(TOKENS * Scheme::<I, K>::CHUNK_WORDS);
        for (sums, records) in sums.as_chunks_mut::<TOKENS>().0.iter_mut().zip(records) {
            let mut results = [[isa.splat(0.0); WIDTH]; TOKENS];
            for token in 0..TOKENS {
                for tile in 0..WIDTH {
                    results[token][tile] = cast(sums[token][first_tile + tile]);
                }
            }
            for (block, number) in
                blocks.chunks_exact(S::BLOCK_BYTES).zip(0..Scheme::<I, K>::CHUNK_BLOCKS / S::PARTS)
            {
                for part in 0..S::PARTS {
                    let index = number * S::PARTS + part;
                    let kernel =
                        MicroKernel::<I, K, S, TOKENS, WIDTH>::new(isa, block, first_tile, records, index);
                    if const { TOKENS > 1 && !S::UNPACKS } {
                        kernel.request_next_tokens();
                    }
                    kernel.add_to(&mut results, &mut ahead);
                }
            }
            for token in 0..TOKENS {
                for tile in 0..WIDTH {
                    sums[token][first_tile + tile] = cast(results[token][tile]);
                }
            }
        }
        *stream = ahead;
    });
}
