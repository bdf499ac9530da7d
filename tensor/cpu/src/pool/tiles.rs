//! The usual way that threads write: each task gets its own rectangle of a matrix.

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
pub(super) struct Origin<T>(pub *mut T);

// SAFETY: threads reach the elements only through tiles, which never overlap.
unsafe impl<T: Send> Sync for Origin<T> {}

/// A matrix that is borrowed to be handed out in tiles.
struct Cut<'a, T> {
    origin: Origin<T>,
    tiling: Tiling,
    rows: usize,
    /// The tiles side by side, and in all.
    across: usize,
    tiles: usize,
    matrix: PhantomData<fn() -> &'a mut [T]>,
}

impl<'a, T: Copy> Cut<'a, T> {
    fn new((matrix, tiling): (&'a mut [T], Tiling)) -> Self {
        let (rows, across) = (matrix.len() / tiling.row_len, tiling.row_len.div_ceil(tiling.tile[1]));
        let tiles = rows.div_ceil(tiling.tile[0]) * across;
        Self { origin: Origin(matrix.as_mut_ptr()), tiling, rows, across, tiles, matrix: PhantomData }
    }

    /// Some tiles that lie side by side, as one.
    ///
    /// # Safety
    /// No tile may be taken twice.
    unsafe fn tile(&self, indices: Range<usize>) -> Tile<'a, T> {
        let (Tiling { row_len, tile: [height, width] }, first) = (self.tiling, indices.start);
        let part = |index: usize, count: usize, size: usize, len: usize| {
            index * size..len.min((index + count) * size)
        };
        let rows = part(first / self.across, 1, height, self.rows);
        let columns = part(first % self.across, indices.len(), width, row_len);
        Tile { origin: self.origin, row_len, rows, columns, matrix: PhantomData }
    }
}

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
        let cuts = &matrices.map(Cut::new);
        assert!(cuts.iter().all(|cut| cut.tiles == cuts[0].tiles), "the matrices have equally many tiles");
        self.for_each(cuts[0].tiles, &|tasks, workspace| {
            for task in tasks {
                // SAFETY: the pool gives out each task once.
                work(cuts.each_ref().map(|cut| unsafe { cut.tile(task..task + 1) }), workspace);
            }
        });
    }

    /// Runs `work` on every tile of each matrix, with that matrix's number, as one job. Tiles that a thread claims
    /// together, and that lie side by side, come as one.
    pub fn for_each_tile_in<T: Copy + Send, const N: usize>(
        &mut self,
        matrices: [(&mut [T], Tiling); N],
        work: impl Fn(usize, Tile<T>, &mut Workspace) + Sync,
    ) {
        let cuts = &matrices.map(Cut::new);
        self.for_each(cuts.iter().map(|cut| cut.tiles).sum(), &|tasks, workspace| {
            let mut first = 0;
            for (index, cut) in cuts.iter().enumerate() {
                let mut claimed =
                    tasks.start.saturating_sub(first)..tasks.end.saturating_sub(first).min(cut.tiles);
                while !claimed.is_empty() {
                    let end = claimed.end.min((claimed.start + 1).next_multiple_of(cut.across));
                    // SAFETY: the pool gives out each task once.
                    work(index, unsafe { cut.tile(claimed.start..end) }, workspace);
                    claimed.start = end;
                }
                first += cut.tiles;
            }
        });
    }
}
