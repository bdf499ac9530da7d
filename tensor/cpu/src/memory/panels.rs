//! A matmul's weight as panels, whether it was packed at load or is still as its file has it.

use std::ops::Range;

use kvern_quant::DType;

use crate::formats::{PANEL, Rows, pack};
use crate::simd::{Isa, Stream, VECTOR_BYTES};

/// One matrix, or one for each expert.
#[derive(Clone, Copy)]
pub struct Panels<'a> {
    pub(super) data: &'a [u8],
    /// The type of `data`, if that is as the file has it.
    pub(super) stored: Option<DType>,
    pub(super) rows: usize,
    pub(super) row_bytes: usize,
}

#[derive(Clone, Copy)]
pub struct Panel<'a> {
    rows: Rows<'a>,
    /// The bytes from its start to that of the next that is read beside it.
    pub stride: usize,
    stored: Option<DType>,
}

impl<'a> Panels<'a> {
    /// The `f32`s of working memory that [`Panel::part`] needs.
    pub fn spare_len(&self) -> usize {
        self.stored.map_or(0, |_| PANEL * self.row_bytes / size_of::<f32>())
    }

    pub fn addresses(&self) -> Range<usize> {
        self.data.as_ptr().addr()..self.data.as_ptr().addr() + self.data.len()
    }

    pub fn is_packed(&self) -> bool {
        self.stored.is_none()
    }

    /// The panel of a matrix that starts at row `first`. A packed one may have `others`, `distance` rows apart.
    pub fn panel(&self, matrix: usize, first: usize, [others, distance]: [usize; 2]) -> Panel<'a> {
        let rows = if self.stored.is_some() { self.rows } else { self.rows.next_multiple_of(PANEL) };
        let data = &self.data[(matrix * rows + first) * self.row_bytes..];
        let data = &data[..(others * distance + PANEL).min(rows - first) * self.row_bytes];
        Panel {
            rows: Rows { data, row_bytes: self.row_bytes },
            stride: distance * self.row_bytes,
            stored: self.stored,
        }
    }
}

impl<'a> Panel<'a> {
    /// Its size when packed.
    pub fn len(&self) -> usize {
        PANEL * self.rows.row_bytes
    }

    /// Some whole blocks of the packed form, and all between them and those of the last panel. A file's rows are packed
    /// into `spare`, which stays in cache if the part is small.
    #[inline]
    pub fn part<I: Isa>(&self, isa: I, bytes: Range<usize>, spare: &'a mut [u8]) -> &'a [u8] {
        let Some(dtype) = self.stored else {
            return &self.rows.data[bytes.start..self.rows.data.len() - self.len() + bytes.end];
        };
        let (packed, [early, _]) = (&mut spare[..bytes.len()], self.next_panel(bytes.clone()));
        let ahead = Stream::ahead_of(early.clone(), 0, early.len() / VECTOR_BYTES);
        pack(isa, dtype, self.rows, bytes.start / PANEL, packed, ahead);
        packed
    }

    /// The addresses whose turn it is to be fetched while a part is multiplied.
    #[inline]
    pub fn addresses(&self, bytes: Range<usize>) -> Range<usize> {
        let start = self.rows.data.as_ptr().addr();
        let [_, late] = self.next_panel(bytes.clone());
        if self.stored.is_some() { late } else { start + bytes.start..start + bytes.end }
    }

    /// A file's rows are all read from the first part on, so each part fetches its share of the next panel: half while
    /// it is packed, and half while it is multiplied.
    fn next_panel(&self, bytes: Range<usize>) -> [Range<usize>; 2] {
        let start = self.rows.data.as_ptr().addr() + self.len() + bytes.start;
        [start..start + bytes.len() / 2, start + bytes.len() / 2..start + bytes.len()]
    }
}
