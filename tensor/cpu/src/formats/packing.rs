//! Interleaves rows into panels, and takes one row out again. Both only move bits.

use std::ops::Range;

use bytemuck::{bytes_of, cast};
use kvern_quant::DType;

use super::{Layout, PANEL, TILES, with_format};
use crate::simd::{Isa, LANES, Stream, load, vectorised};

/// Rows are handled in spans of whole blocks up to this size, so that a span of a panel stays in cache.
const SPAN_BYTES: usize = 512;

/// Up to [`PANEL`] rows as a file has them.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub data: &'a [u8],
    pub row_bytes: usize,
}

/// Fills `packed` with the blocks from byte `start` of each row on. The last row stands in for any that are missing.
/// `ahead` advances about once for every two lines.
pub fn pack<I: Isa>(isa: I, dtype: DType, rows: Rows, start: usize, packed: &mut [u8], ahead: Stream) {
    let pack: fn(I, Rows, usize, &mut [u8], Stream) =
        with_format!(dtype, |F| float => pack_as::<I, F>, quantised => pack_as::<I, F>);
    pack(isa, rows, start, packed, ahead);
}

/// Decodes one row of a packed matrix.
pub fn decode_packed_row(dtype: DType, panels: &[u8], row: usize, values: &mut [f32]) {
    let decode: fn(&[u8], usize, &mut [f32]) =
        with_format!(dtype, |F| float => decode_row::<F>, quantised => decode_row::<F>);
    decode(panels, row, values);
}

/// The bytes of a block that are words.
const fn words<F: Layout>() -> Range<usize> {
    if F::NARROW.start == 0 { F::NARROW.end..F::DTYPE.block_bytes() } else { 0..F::NARROW.start }
}

fn pack_as<I: Isa, F: Layout>(
    isa: I,
    Rows { data, row_bytes }: Rows,
    start: usize,
    packed: &mut [u8],
    mut ahead: Stream,
) {
    vectorised!(isa, {
        let block_bytes = const { F::DTYPE.block_bytes() };
        let span_bytes = SPAN_BYTES / block_bytes * block_bytes;
        for (span, packed) in packed.chunks_mut(PANEL * span_bytes).enumerate() {
            for tile in 0..TILES {
                let mut rows: [&[u8]; LANES] = [&[]; LANES];
                for lane in 0..LANES {
                    let row = ((tile * LANES + lane) * row_bytes).min(data.len() - row_bytes);
                    rows[lane] = &data[row + start + span * span_bytes..][..packed.len() / PANEL];
                }
                for (index, packed) in packed.chunks_exact_mut(PANEL * block_bytes).enumerate() {
                    let mut blocks = rows;
                    for lane in 0..LANES {
                        blocks[lane] = &rows[lane][index * block_bytes..][..block_bytes];
                    }
                    pack_tile::<I, F>(isa, &blocks, tile, packed, &mut ahead);
                }
            }
        }
    });
}

/// Packs one block of a tile's rows.
#[inline(always)]
fn pack_tile<I: Isa, F: Layout>(
    isa: I,
    blocks: &[&[u8]; LANES],
    tile: usize,
    packed: &mut [u8],
    ahead: &mut Stream,
) {
    for at in F::NARROW.step_by(F::NARROW_BYTES) {
        for lane in 0..LANES {
            packed[at * PANEL + F::NARROW_BYTES * (tile * LANES + lane)..][..F::NARROW_BYTES]
                .copy_from_slice(&blocks[lane][at..][..F::NARROW_BYTES]);
        }
    }
    let Range { start, end } = const { words::<F>() };
    if end - start < 16 {
        for word in 0..(end - start) / 4 {
            let mut words = [0; LANES];
            (0..LANES).for_each(|lane| words[lane] = load(blocks[lane], start + 4 * word));
            store_words::<F>(start + 4 * word, tile, words, packed);
        }
        return;
    }
    for square in 0..(end - start).div_ceil(16) {
        // The last may overlap the one before.
        let at = (start + 16 * square).min(end - 16);
        let mut quads = [[[0_u32; 4]; 4]; 4];
        for lane in 0..LANES {
            quads[lane % 4][lane / 4] = load(blocks[lane], at);
        }
        let turned = isa.transpose_squares(cast(quads));
        for word in 0..4 {
            store_words::<F>(at + 4 * word, tile, cast(turned[word]), packed);
        }
        (0..2).for_each(|_| ahead.advance::<I>());
    }
}

#[inline(always)]
fn store_words<F: Layout>(at: usize, tile: usize, mut words: [u32; LANES], packed: &mut [u8]) {
    for word in &mut words {
        *word = F::reorder(at, *word);
    }
    packed[F::place(at) * PANEL + tile * size_of_val(&words)..][..size_of_val(&words)]
        .copy_from_slice(bytes_of(&words));
}

fn decode_row<F: Layout>(panels: &[u8], row: usize, values: &mut [f32]) {
    let (block_len, block_bytes) = const { (F::DTYPE.block_len(), F::DTYPE.block_bytes()) };
    let panel_bytes = PANEL * values.len() / block_len * block_bytes;
    let (mut packed_blocks, row) =
        (panels[row / PANEL * panel_bytes..].chunks_exact(PANEL * block_bytes), row % PANEL);
    for values in values.chunks_mut(SPAN_BYTES / block_bytes * block_len) {
        let span = &mut [0; SPAN_BYTES][..values.len() / block_len * block_bytes];
        for (block, packed) in span.chunks_exact_mut(block_bytes).zip(&mut packed_blocks) {
            for at in F::NARROW.step_by(F::NARROW_BYTES) {
                block[at..][..F::NARROW_BYTES]
                    .copy_from_slice(&packed[at * PANEL + F::NARROW_BYTES * row..][..F::NARROW_BYTES]);
            }
            for at in words::<F>().step_by(4) {
                let word = F::restore(at, load(packed, F::place(at) * PANEL + 4 * row));
                block[at..][..4].copy_from_slice(&word.to_le_bytes());
            }
        }
        F::DTYPE.decode(span, values);
    }
}
