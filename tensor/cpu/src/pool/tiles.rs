//! The one way that threads write: each task gets its own rectangle of a matrix.

use std::marker::PhantomData;
use std::ops::Range;
use std::slice;

use super::{Pool, Workspace};

/// How a row-major matrix is cut. Tiles at its edges may be smaller.
#[derive(Clone, Copy)]
pub struct Tiling {
    pub row_len: usize,
    /// The rows and columns of a tile.
    pub tile: [usize; 2],
}

/// The sole right to a rectangle of a matrix.
pub struct Tile<'a, T> {
    origin: Origin<T>,
    row_len: usize,
    rows: Range<usize>,
    columns: Range<usize>,
    matrix: PhantomData<&'a mut [T]>,
}

/// The first element of a matrix.
#[derive(Clone, Copy)]
struct Origin<T>(*mut T);

// SAFETY: threads reach the elements only through tiles, which never overlap.
unsafe impl<T: Send> Sync for Origin<T> {}

impl<T> Tile<'_, T> {
    pub fn rows(&self) -> Range<usize> {
        self.rows.clone()
    }

    pub fn columns(&self) -> Range<usize> {
        self.columns.clone()
    }

    /// This tile's part of a row of the matrix.
    #[inline]
    pub fn row(&mut self, row: usize) -> &mut [T] {
        assert!(self.rows.contains(&row));
        let start = row * self.row_len + self.columns.start;
        // SAFETY: the rectangle lies in a matrix that is borrowed exclusively, and no other tile overlaps it.
        unsafe { slice::from_raw_parts_mut(self.origin.0.add(start), self.columns.len()) }
    }
}

impl Pool {
    /// Runs `work` on every tile. A thread tends to get tiles that are next to one another in a row.
    pub fn for_each_tile<T: Copy + Send>(
        &mut self,
        matrix: &mut [T],
        Tiling { row_len, tile: [height, width] }: Tiling,
        work: impl Fn(Tile<T>, &mut Workspace) + Sync,
    ) {
        let (origin, rows) = (&Origin(matrix.as_mut_ptr()), matrix.len() / row_len);
        let part = |index: usize, size: usize, len: usize| index * size..len.min((index + 1) * size);
        let across = row_len.div_ceil(width);
        self.for_each(rows.div_ceil(height) * across, &|tasks, workspace| {
            for task in tasks {
                let (rows, columns) =
                    (part(task / across, height, rows), part(task % across, width, row_len));
                work(Tile { origin: *origin, row_len, rows, columns, matrix: PhantomData }, workspace);
            }
        });
    }
}
