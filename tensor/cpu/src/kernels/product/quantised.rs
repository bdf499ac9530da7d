//! Rounded activations times a band of quantised weights: the walk over chunks, strips and tokens.

use bytemuck::{cast, cast_slice, cast_slice_mut};

use super::Task;
use super::scheme::Scheme;
use super::source::{Packed, Panel, Source};
use super::tile::Tile;
use crate::formats::{Quantised, STRIPS};
use crate::simd::{Isa, LANES, vectorised};

/// The tokens in a full tile.
const HEIGHT: usize = 4;
/// From this many tokens on, unpacking once repays the trip through a panel.
const PANEL_TOKENS: usize = 3 * HEIGHT;

/// One token's results for a band.
type Sums = [[f32; LANES]; STRIPS];

pub fn panel_len<I: Isa, F: Quantised>() -> usize {
    Scheme::<I, F>::CHUNK_BLOCKS * Panel::<I, F, STRIPS>::BLOCK_BYTES / size_of::<f32>()
}

pub fn multiply<I: Isa, F: Quantised>(isa: I, Task { band, input, shape, tokens, sums, panel }: Task) {
    let (words, panel) = (Scheme::<I, F>::CHUNK_WORDS, cast_slice_mut(panel));
    let weight_chunks = band.chunks(Scheme::<I, F>::CHUNK_BLOCKS * Packed::<I, F>::BLOCK_BYTES);
    let input_chunks = cast_slice::<u8, i32>(input).chunks(shape[0] * words);
    sums.fill(0.0);
    let (tiled, single) = cast_slice_mut(sums).split_at_mut(tokens.len() / HEIGHT * HEIGHT);
    for (blocks, records) in weight_chunks.zip(input_chunks) {
        let (tiled_records, single_records) = records[tokens.start * words..].split_at(tiled.len() * words);
        if !tiled.is_empty() {
            if const { I::MANY_REGISTERS } {
                full_tiles::<I, F, STRIPS>(isa, blocks, tiled_records, tiled, panel);
            } else {
                full_tiles::<I, F, 1>(isa, blocks, tiled_records, tiled, panel);
            }
        }
        sweep::<I, F, Packed<I, F>, 1, STRIPS>(isa, blocks, single_records, single, 0);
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
        if sums.len() < PANEL_TOKENS {
            sweep::<I, F, Packed<I, F>, HEIGHT, WIDTH>(isa, blocks, records, sums, strip);
        } else {
            let blocks = vectorised!(isa, Panel::<I, F, WIDTH>::fill(isa, strip, blocks, panel));
            sweep::<I, F, Panel<I, F, WIDTH>, HEIGHT, WIDTH>(isa, blocks, records, sums, strip);
        }
    }
}

/// Adds one chunk to the sums of `WIDTH` strips, `TOKENS` tokens at a time.
fn sweep<I: Isa, F: Quantised, S: Source<I>, const TOKENS: usize, const WIDTH: usize>(
    isa: I,
    blocks: &[u8],
    records: &[i32],
    sums: &mut [Sums],
    first_strip: usize,
) {
    vectorised!(isa, {
        // This changes nothing, but tells the compiler that no load needs a bounds check.
        let first_strip = first_strip.min(STRIPS - WIDTH);
        let records = records.chunks_exact(TOKENS * Scheme::<I, F>::CHUNK_WORDS);
        for (sums, records) in sums.as_chunks_mut::<TOKENS>().0.iter_mut().zip(records) {
            let mut results = [[isa.splat(0.0); WIDTH]; TOKENS];
            for token in 0..TOKENS {
                for strip in 0..WIDTH {
                    results[token][strip] = cast(sums[token][first_strip + strip]);
                }
            }
            for (block, index) in blocks.chunks_exact(S::BLOCK_BYTES).zip(0..Scheme::<I, F>::CHUNK_BLOCKS) {
                Tile::<I, F, S, TOKENS, WIDTH>::new(isa, block, first_strip, records, index)
                    .add_to(&mut results);
            }
            for token in 0..TOKENS {
                for strip in 0..WIDTH {
                    sums[token][first_strip + strip] = cast(results[token][strip]);
                }
            }
        }
    });
}
