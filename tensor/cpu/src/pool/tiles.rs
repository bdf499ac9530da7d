//! The usual way that threads write: each task gets its own rectangle of a matrix.

use std::marker::PhantomData;
use std::ops::Range;
use std::{array, slice};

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
pub(super) struct Origin<T>(pub *mut T);

// SAFETY: threads reach the elements only through tiles, which never overlap.
unsafe impl<T: Send> Sync for Origin<T> {}

impl<T> Tile<'_, T> {
    pub fn rows(&self) -> Range<usize> {
        self.rows.clone()
    }

    pub fn columns(&self) -> Range<usize> {
        self.columns.clone()
    }

    /// The position in the matrix of this tile's part of a row.
    #[inline]
    pub fn start(&self, row: usize) -> usize {
        row * self.row_len + self.columns.start
    }

    /// This tile's part of a row of the matrix.
    #[inline]
    pub fn row(&mut self, row: usize) -> &mut [T] {
        assert!(self.rows.contains(&row));
        let start = self.start(row);
        // SAFETY: the rectangle lies in a matrix that is borrowed exclusively, and no other tile overlaps it.
        unsafe { slice::from_raw_parts_mut(self.origin.0.add(start), self.columns.len()) }
    }

    /// Copies this tile's part of one row to another, or to itself.
    pub fn copy_row(&mut self, from: usize, to: usize)
    where
        T: Copy,
    {
        assert!(self.rows.contains(&from) && self.rows.contains(&to));
        // SAFETY: both parts lie in the rectangle, to which this tile has the sole right.
        unsafe {
            self.origin.0.add(self.start(from)).copy_to(self.origin.0.add(self.start(to)), self.columns.len())
        }
    }
}

impl Pool {
    /// Runs `work` on every tile. A thread tends to get tiles that are next to one another in a row.
    pub fn for_each_tile<T: Copy + Send>(
        &mut self,
        matrix: &mut [T],
        tiling: Tiling,
        work: impl Fn(Tile<T>, &mut Workspace) + Sync,
    ) {
        self.for_each_tile_of([(matrix, tiling)], |[tile], workspace| work(tile, workspace));
    }

    /// Runs `work` on the first tile of each matrix, on the second of each, and so on.
    pub fn for_each_tile_of<T: Copy + Send, const N: usize>(
        &mut self,
        matrices: [(&mut [T], Tiling); N],
        work: impl Fn([Tile<T>; N], &mut Workspace) + Sync,
    ) {
        let cuts = &matrices.map(|(matrix, tiling)| {
            (
                Origin(matrix.as_mut_ptr()),
                matrix.len() / tiling.row_len,
                tiling.row_len.div_ceil(tiling.tile[1]),
                tiling,
            )
        });
        let counts = cuts.map(|(_, rows, across, tiling)| rows.div_ceil(tiling.tile[0]) * across);
        assert!(counts.iter().all(|&count| count == counts[0]), "the matrices have equally many tiles");
        let part = |index: usize, size: usize, len: usize| index * size..len.min((index + 1) * size);
        self.for_each(counts[0], &|tasks, workspace| {
            for task in tasks {
                let tiles = array::from_fn(|index| {
                    let (origin, rows, across, Tiling { row_len, tile: [height, width] }) = cuts[index];
                    let (rows, columns) =
                        (part(task / across, height, rows), part(task % across, width, row_len));
                    Tile { origin, row_len, rows, columns, matrix: PhantomData }
                });
                work(tiles, workspace);
            }
        });
    }
}
