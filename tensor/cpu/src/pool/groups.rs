//! Tiles whose rows are scattered over a matrix: those that have the same key.

use std::marker::PhantomData;
use std::ops::Range;
use std::slice;

use super::tiles::Origin;
use super::{Pool, Workspace};

/// The rows of a matrix, sorted by a key. Each is in exactly one group.
pub struct Groups<'a> {
    /// Pairs of a key and a row.
    members: &'a [[usize; 2]],
    /// Where each group starts among those, and then where the last ends.
    bounds: &'a [usize],
}

/// The sole right to some columns of a group's rows.
pub struct GroupTile<'a, T> {
    origin: Origin<T>,
    row_len: usize,
    members: &'a [[usize; 2]],
    columns: Range<usize>,
    matrix: PhantomData<&'a mut [T]>,
}

impl<'a> Groups<'a> {
    /// The length of the memory that sorting this many rows takes.
    pub fn memory_len(rows: usize) -> usize {
        3 * rows + 1
    }

    /// A key with more than `most` rows gets several groups.
    pub fn new(rows: usize, key: impl Fn(usize) -> usize, most: usize, memory: &'a mut [usize]) -> Self {
        let (members, bounds) = memory.split_at_mut(2 * rows);
        let members: &mut [[usize; 2]] = members.as_chunks_mut().0;
        members.iter_mut().enumerate().for_each(|(row, member)| *member = [key(row), row]);
        members.sort_unstable();
        bounds[0] = 0;
        let mut groups = 0;
        for group in members.chunk_by(|a, b| a[0] == b[0]).flat_map(|rows| rows.chunks(most)) {
            bounds[groups + 1] = bounds[groups] + group.len();
            groups += 1;
        }
        Self { members, bounds: &bounds[..=groups] }
    }
}

impl<'a, T> GroupTile<'a, T> {
    /// Pairs of the key and a row.
    pub fn members(&self) -> &'a [[usize; 2]] {
        self.members
    }

    pub fn key(&self) -> usize {
        self.members[0][0]
    }

    /// The number of rows.
    pub fn height(&self) -> usize {
        self.members.len()
    }

    pub fn columns(&self) -> Range<usize> {
        self.columns.clone()
    }

    /// Which row of the matrix a member of the group is.
    #[inline]
    pub fn row_of(&self, member: usize) -> usize {
        self.members[member][1]
    }

    /// This tile's part of a member's row.
    #[inline]
    pub fn row(&mut self, member: usize) -> &mut [T] {
        let start = self.row_of(member) * self.row_len + self.columns.start;
        // SAFETY: the row lies in a matrix that is borrowed exclusively. It is in no other group, and the
        // group's other tiles have other columns.
        unsafe { slice::from_raw_parts_mut(self.origin.0.add(start), self.columns.len()) }
    }
}

impl Pool {
    /// Runs `work` on tiles that cover a matrix once. A group's columns are cut only where threads must share
    /// them, and then at multiples of `step`.
    pub fn for_each_group<T: Copy + Send>(
        &mut self,
        matrix: &mut [T],
        [row_len, step]: [usize; 2],
        &Groups { members, bounds }: &Groups,
        work: impl Fn(GroupTile<T>, &mut Workspace) + Sync,
    ) {
        assert!(matrix.len() >= members.len() * row_len, "the matrix has every row");
        let (origin, across) = (&Origin(matrix.as_mut_ptr()), row_len.div_ceil(step));
        self.for_each((bounds.len() - 1) * across, &|tasks, workspace| {
            for group in tasks.start / across..tasks.end.div_ceil(across) {
                let column = |task: usize| row_len.min(task.saturating_sub(group * across) * step);
                let (members, columns) =
                    (&members[bounds[group]..bounds[group + 1]], column(tasks.start)..column(tasks.end));
                work(
                    GroupTile { origin: *origin, row_len, members, columns, matrix: PhantomData },
                    workspace,
                );
            }
        });
    }
}
