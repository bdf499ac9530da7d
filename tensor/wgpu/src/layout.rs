//! How a weight lies on the device, for matmuls and gathers.
//!
//! Its rows are cut into pieces that each fit a binding. A piece starts with its first row, its end and the blocks
//! that a plane has room for, and then any codebook. Each field of the blocks follows as a *plane* of its own, so
//! that levels are read sixteen aligned bytes at a time. Bytes are only moved, so a weight keeps its size.

use std::borrow::Cow;
use std::ops::Range;

use kvern_graph::Value;
use kvern_quant::DType;

use crate::formats::{Format, SLICE};

/// A plane has room for a multiple of this many blocks, so that the next is aligned.
const BLOCK_GROUP: usize = 16;

pub struct Layout {
    pub format: Format,
    pub dtype: DType,
    /// The values in a row.
    pub width: usize,
    /// The rows, those of all experts together.
    pub rows: usize,
}

impl Layout {
    pub fn of(weight: &Value) -> Self {
        let format = Format::of(weight.dtype).expect("a node whose weight has no format is not loaded");
        let width = weight.shape.columns().max();
        Self { format, dtype: weight.dtype, width, rows: weight.shape.max_len() / width }
    }

    /// The slices in a row.
    pub fn slices(&self) -> usize {
        self.width.div_ceil(SLICE)
    }

    pub fn slices_a_block(&self) -> usize {
        self.dtype.block_len().div_ceil(SLICE)
    }

    pub fn header_bytes(&self) -> usize {
        16 + size_of_val(self.format.grid)
    }

    /// The rows of each piece. One has at least a row, even if that is too large.
    pub fn pieces(&self, most_bytes: usize) -> impl Iterator<Item = Range<usize>> {
        let blocks =
            most_bytes.saturating_sub(self.header_bytes()) / self.block_bytes() / BLOCK_GROUP * BLOCK_GROUP;
        let most_rows = (blocks / self.blocks_a_row()).max(1);
        (0..self.rows).step_by(most_rows).map(move |first| first..self.rows.min(first + most_rows))
    }

    pub fn piece_bytes(&self, piece: &Range<usize>) -> usize {
        self.header_bytes() + self.room(piece) * self.block_bytes()
    }

    /// Gives `write` each run of a piece's bytes with its offset, having taken about `batch_bytes` of `data` at a time.
    pub fn arrange<E>(
        &self,
        data: &[u8],
        piece: &Range<usize>,
        batch_bytes: usize,
        mut write: impl FnMut(usize, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let (room, block_bytes, row_bytes) = (self.room(piece), self.block_bytes(), data.len() / self.rows);
        let header = [piece.start, piece.end, room, 0].map(|number| number as u32);
        write(0, bytemuck::cast_slice(&[&header, self.format.grid].concat()))?;
        let batch_rows = batch_bytes.div_ceil(row_bytes).next_multiple_of(BLOCK_GROUP);
        let mut plane = Vec::new();
        let batches = data[piece.start * row_bytes..piece.end * row_bytes].chunks(batch_rows * row_bytes);
        for (index, batch) in batches.enumerate() {
            let (blocks, first) = (self.padded(batch, row_bytes), index * batch_rows * self.blocks_a_row());
            for (_, start, len) in self.format.planes() {
                plane.clear();
                blocks.chunks_exact(block_bytes).for_each(|block| plane.extend(&block[start..start + len]));
                plane.resize(plane.len().next_multiple_of(4), 0);
                write(self.header_bytes() + start * room + first * len, &plane)?;
            }
        }
        Ok(())
    }

    /// Rows of floats, with zeros to the end of their last slice.
    fn padded<'a>(&self, rows: &'a [u8], row_bytes: usize) -> Cow<'a, [u8]> {
        let padding = vec![0; self.blocks_a_row() * self.block_bytes() - row_bytes];
        if padding.is_empty() {
            return rows.into();
        }
        rows.chunks(row_bytes).flat_map(|row| [row, &padding]).collect::<Vec<_>>().concat().into()
    }

    fn block_bytes(&self) -> usize {
        self.format.fields.iter().map(|(_, len)| len).sum()
    }

    fn blocks_a_row(&self) -> usize {
        self.slices() / self.slices_a_block()
    }

    fn room(&self, piece: &Range<usize>) -> usize {
        (piece.len() * self.blocks_a_row()).next_multiple_of(BLOCK_GROUP)
    }
}
