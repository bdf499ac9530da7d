//! Finds the rows of results and operands of any rank and strides. Axes are padded at the front to the most
//! that there can be, so that the last is always the same one.

use std::ops::Range;

use bytemuck::cast_slice;
use kvern_graph::{Graph, MAX_RANK, Origin, Shape, View};
use kvern_quant::DType;

use crate::memory::{Area, Reader, Table};

pub const LAST: usize = MAX_RANK - 1;

/// A number for each axis.
pub type Axes = [usize; MAX_RANK];

fn padded(filler: usize, numbers: impl DoubleEndedIterator<Item = usize>) -> Axes {
    let mut axes = [filler; MAX_RANK];
    axes.iter_mut().rev().zip(numbers.rev()).for_each(|(axis, number)| *axis = number);
    axes
}

/// A result as a row-major matrix. A count below its maximum leaves gaps in it, except on the first axis.
#[derive(Clone, Copy)]
pub struct Grid {
    pub lens: Axes,
    /// The lengths with the gaps.
    pub room: Axes,
}

impl Grid {
    pub fn new(shape: &Shape, counts: &[usize]) -> Self {
        let lens = padded(1, shape.iter().map(|dim| dim.at(counts)));
        let mut room = padded(1, shape.iter().map(|dim| dim.max()));
        room[MAX_RANK - shape.len()] = lens[MAX_RANK - shape.len()];
        Self { lens, room }
    }

    pub fn is_empty(&self) -> bool {
        self.lens.contains(&0)
    }

    /// The rows of the matrix, gaps included.
    pub fn rows(&self) -> usize {
        self.room[..LAST].iter().product()
    }

    /// The index of a row's first element.
    pub fn row_index(&self, mut row: usize) -> Axes {
        let mut at = [0; MAX_RANK];
        for axis in (0..LAST).rev() {
            if row > 0 {
                (at[axis], row) = (row % self.room[axis], row / self.room[axis]);
            }
        }
        at
    }

    /// Those of these rows that lie in no gap, each with the index of its first element.
    #[inline]
    pub fn rows_in(&self, rows: Range<usize>) -> impl Iterator<Item = (usize, Axes)> {
        let mut next = self.row_index(rows.start);
        rows.filter_map(move |row| {
            let at = next;
            self.advance(&mut next);
            self.contains(&at).then_some((row, at))
        })
    }

    #[inline]
    fn advance(&self, at: &mut Axes) {
        for axis in (0..LAST).rev() {
            at[axis] += 1;
            if at[axis] < self.room[axis] {
                return;
            }
            at[axis] = 0;
        }
    }

    /// Whether an index lies in no gap.
    #[inline]
    pub fn contains(&self, at: &Axes) -> bool {
        at.iter().zip(&self.lens).fold(true, |inside, (index, len)| inside & (index < len))
    }

    /// Joins rows end to end for as long as every operand, which has the same shape, allows.
    pub fn lengthen_rows(&mut self, operands: &mut [Operand]) {
        for axis in (0..LAST).rev() {
            let follows =
                |operand: &Operand| operand.strides[axis] == operand.strides[LAST] * self.lens[LAST];
            if self.lens != self.room || self.lens[axis] > 1 && !operands.iter().all(follows) {
                break;
            }
            (self.lens[LAST], self.lens[axis]) = (self.lens[LAST] * self.lens[axis], 1);
            self.room = self.lens;
        }
        operands.iter_mut().for_each(|operand| operand.lens = self.lens);
    }
}

#[derive(Clone, Copy, Default)]
pub enum Elements<'a> {
    /// The op has no such operand, or it lies where the result goes.
    #[default]
    Absent,
    Floats(&'a [f32]),
    Indices(&'a [i32]),
    /// Only whole rows can be read.
    Encoded(Table<'a>),
}

/// A view with its elements, in one run.
#[derive(Clone, Copy, Default)]
pub struct Operand<'a> {
    pub elements: Elements<'a>,
    pub lens: Axes,
    pub strides: Axes,
    offset: usize,
}

impl<'a> Operand<'a> {
    pub fn new(graph: &Graph, memory: Reader<'a>, view: &View, counts: &[usize]) -> Self {
        let (value, bytes) = (&graph[view.value], || memory.bytes(Area::Value(view.value)));
        let elements = match (memory.weights.table(graph, view), value.dtype) {
            (Some(table), _) => Elements::Encoded(table),
            (None, dtype) if dtype == DType::F32 || value.origin == Origin::Weight => {
                Elements::Floats(memory.floats(view.value))
            }
            (None, DType::I32) => Elements::Indices(cast_slice(bytes())),
            (None, dtype) => Elements::Encoded(Table::Stored(dtype, bytes())),
        };
        let mut lens = padded(1, view.shape.iter().map(|dim| dim.at(counts)));
        let strides = padded(0, view.strides.iter().copied());
        if let Elements::Encoded(_) = elements {
            // Rows are found by their number, which goes by the maximum.
            lens[LAST] = view.shape.columns().max();
        }
        Self { elements, lens, strides, offset: view.offset }
    }

    #[inline]
    fn position(&self, at: &Axes) -> usize {
        at.iter().zip(&self.strides).fold(self.offset, |position, (index, stride)| position + index * stride)
    }

    /// The element of an operand that holds indices, which have been checked.
    #[inline]
    pub fn index(&self, at: &Axes) -> usize {
        let Elements::Indices(indices) = self.elements else { unreachable!("the builder requires indices") };
        indices[self.position(at)] as usize
    }

    /// The elements from an index on, of an operand that is `F32`.
    #[inline]
    pub fn from(&self, at: &Axes) -> &'a [f32] {
        let Elements::Floats(elements) = self.elements else { unreachable!("the builder widens operands") };
        &elements[self.position(at)..]
    }

    /// A part of a row as long as `buffer`, put there only if it does not lie in one piece.
    #[inline]
    pub fn borrow<'b>(&self, at: &Axes, buffer: &'b mut [f32]) -> &'b [f32]
    where
        'a: 'b,
    {
        if self.strides[LAST] == 1 && !buffer.is_empty() {
            return &self.from(at)[..buffer.len()];
        }
        self.copy(at, buffer);
        buffer
    }

    /// Fills `target` from a row.
    #[inline]
    pub fn copy(&self, at: &Axes, target: &mut [f32]) {
        let start = self.position(at);
        match (self.elements, self.strides[LAST]) {
            _ if target.is_empty() => {}
            (Elements::Absent, _) => {}
            (Elements::Encoded(table), _) => {
                table.decode_row(start / self.lens[LAST], self.lens[LAST], target)
            }
            (Elements::Floats(elements), 0) => target.fill(elements[start]),
            (Elements::Floats(elements), 1) => target.copy_from_slice(&elements[start..][..target.len()]),
            (Elements::Floats(elements), stride) => {
                pick(&elements[start..], stride, target, |element| element)
            }
            (Elements::Indices(elements), stride) => {
                pick(&elements[start..], stride, target, |index| index as f32)
            }
        }
    }
}

fn pick<T: Copy>(elements: &[T], stride: usize, target: &mut [f32], convert: impl Fn(T) -> f32) {
    target.iter_mut().enumerate().for_each(|(index, value)| *value = convert(elements[index * stride]));
}
