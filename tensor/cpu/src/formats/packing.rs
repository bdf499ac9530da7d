//! Interleaves rows into panels, and takes one row out again. Both only move bits.

use kvern_quant::DType;

use super::{Layout, PANEL, with_format};
use crate::simd::load;

/// Rows are handled in spans of whole blocks up to this size, so that a span of a panel stays in cache.
const SPAN_BYTES: usize = 256;

/// The packing routines of one type.
#[derive(Clone, Copy)]
pub struct Packer {
    /// Fills a zeroed panel from up to [`PANEL`] rows.
    pub pack_panel: fn(rows: &[u8], panel: &mut [u8]),
    /// Decodes one row of a packed matrix.
    pub decode_row: fn(panels: &[u8], row: usize, values: &mut [f32]),
}

impl Packer {
    pub fn of(dtype: DType) -> Self {
        with_format!(dtype, |F| float => Self::new::<F>(), quantised => Self::new::<F>())
    }

    fn new<F: Layout>() -> Self {
        Self { pack_panel: pack_panel::<F>, decode_row: decode_row::<F> }
    }
}

/// Calls `visit` with the position in a block of each word.
#[inline(always)]
fn for_each_word<F: Layout>(mut visit: impl FnMut(usize)) {
    let words = (const { F::DTYPE.block_bytes() } - F::NARROW.len()) / 4;
    let first = if F::NARROW.start == 0 { F::NARROW.end } else { 0 };
    (0..words).for_each(|word| visit(first + 4 * word));
}

fn pack_panel<F: Layout>(rows: &[u8], panel: &mut [u8]) {
    let (block_bytes, row_bytes) = (const { F::DTYPE.block_bytes() }, panel.len() / PANEL);
    let span_bytes = SPAN_BYTES / block_bytes * block_bytes;
    for (span, packed_span) in panel.chunks_mut(PANEL * span_bytes).enumerate() {
        for (source, row) in rows.chunks_exact(row_bytes).zip(0..PANEL) {
            let blocks = source[span * span_bytes..].chunks_exact(block_bytes);
            for (block, packed) in blocks.zip(packed_span.chunks_exact_mut(PANEL * block_bytes)) {
                for at in F::NARROW.step_by(F::NARROW_BYTES) {
                    packed[at * PANEL + F::NARROW_BYTES * row..][..F::NARROW_BYTES]
                        .copy_from_slice(&block[at..][..F::NARROW_BYTES]);
                }
                for_each_word::<F>(|at| {
                    let word = F::reorder(at, load(block, at));
                    packed[at * PANEL + 4 * row..][..4].copy_from_slice(&word.to_le_bytes());
                });
            }
        }
    }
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
            for_each_word::<F>(|at| {
                let word = F::restore(at, load(packed, at * PANEL + 4 * row));
                block[at..][..4].copy_from_slice(&word.to_le_bytes());
            });
        }
        F::DTYPE.decode(span, values);
    }
}
