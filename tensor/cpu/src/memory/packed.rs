//! Packs matmuls' weights into memory that programs can share.

use std::ops::{Deref, Range};
use std::sync::Arc;

use kvern_files::{StoredTensor, TensorSource};
use kvern_graph::Value;
use kvern_plan::{Error, stored_weight};
use memmap2::MmapMut;

use super::mapping::{self, HUGE_PAGE_BYTES};
use crate::formats::{self, PANEL, Rows};
use crate::pool::{Pool, Tiling};
use crate::simd::{Portable, Stream};

/// How much of a file a thread packs before it releases those pages.
const PACKING_BYTES: usize = 1 << 20;

/// One packed weight. Those that are packed together lie end to end, so that small ones share huge pages.
pub struct Packed {
    mapping: Arc<MmapMut>,
    range: Range<usize>,
}

impl Packed {
    pub fn bytes_for(weight: &Value) -> usize {
        let [matrices, rows, row_bytes] = layout(weight);
        matrices * rows.next_multiple_of(PANEL) * row_bytes
    }

    pub fn all(weights: &[&Value], source: &dyn TensorSource, pool: &mut Pool) -> Result<Vec<Self>, Error> {
        let bytes = weights.iter().map(|weight| Self::bytes_for(weight)).sum();
        let mut mapping = mapping::commit(bytes, "packed weights", pool)?;
        let (mut ranges, mut start) = (Vec::new(), 0);
        for weight in weights {
            let end = start + Self::bytes_for(weight);
            pack(&stored_weight(source, weight)?, layout(weight), &mut mapping[start..end], pool);
            ranges.push(start..end);
            start = end;
        }
        let mapping = Arc::new(mapping);
        Ok(ranges.into_iter().map(|range| Self { mapping: mapping.clone(), range }).collect())
    }
}

impl Deref for Packed {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.mapping[self.range.clone()]
    }
}

/// Another program may keep a neighbour, and so the mapping. The huge pages that only this weight has are freed anyway.
#[cfg(target_os = "linux")]
impl Drop for Packed {
    fn drop(&mut self) {
        let start = self.range.start.next_multiple_of(HUGE_PAGE_BYTES);
        let end = self.range.end - self.range.end % HUGE_PAGE_BYTES;
        if start < end {
            let advice = memmap2::UncheckedAdvice::DontNeed;
            // SAFETY: these whole pages turn to zeros, and nothing can read them but this weight.
            _ = unsafe { self.mapping.unchecked_advise_range(advice, start, end - start) };
        }
    }
}

/// The matrices in a matmul's weight, the rows in each, and the bytes in a row.
pub fn layout(weight: &Value) -> [usize; 3] {
    let all_rows = weight.shape.max_len() / weight.shape.columns().max();
    let rows = weight.shape[weight.shape.len() - 2].max();
    [all_rows / rows, rows, weight.max_bytes() / all_rows]
}

/// Packs in parallel and releases the file's pages on the way, so that the weights are resident once.
fn pack(stored: &StoredTensor, [matrices, rows, row_bytes]: [usize; 3], packed: &mut [u8], pool: &mut Pool) {
    let (panel_bytes, matrix_bytes) = (PANEL * row_bytes, rows * row_bytes);
    let tiling =
        Tiling { row_len: packed.len() / matrices, tile: [1, PACKING_BYTES.next_multiple_of(panel_bytes)] };
    pool.for_each_tile(packed, tiling, |mut tile, _| {
        let (matrix, columns) = (tile.rows().start, tile.columns());
        let [start, end] =
            [columns.start, columns.end.min(matrix_bytes)].map(|at| matrix * matrix_bytes + at);
        let source = &stored.data[start..end];
        for (data, panel) in source.chunks(panel_bytes).zip(tile.row(matrix).chunks_mut(panel_bytes)) {
            let ahead =
                Stream::ahead_of(data.as_ptr().addr()..data.as_ptr().addr() + data.len(), data.len(), 1);
            formats::pack(Portable, stored.dtype, Rows { data, row_bytes }, 0, panel, ahead);
        }
        // A fault maps its neighbours too, which brings back pages that an earlier tile released.
        stored.data.slice(start.saturating_sub(HUGE_PAGE_BYTES)..end).release();
    });
    stored.data.release();
}
