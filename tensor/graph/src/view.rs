//! How a node sees one of its operands.

use crate::{Shape, ValueId};

/// A strided window on a value, measured in elements.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct View {
    /// The value shown.
    pub value: ValueId,
    /// The dimensions of the window.
    pub shape: Shape,
    /// The distance between neighbours on each axis; 0 where it is broadcast.
    pub strides: Vec<usize>,
    /// The position of the first element.
    pub offset: usize,
}

impl View {
    /// All of a value of this shape.
    pub fn whole(value: ValueId, shape: Shape) -> Self {
        Self { value, strides: shape.strides(), shape, offset: 0 }
    }

    /// Whether the strides are row-major for the view's own shape.
    pub fn is_contiguous(&self) -> bool {
        let strides = self.strides.iter().zip(self.shape.strides());
        strides.zip(self.shape.iter()).all(|((&stride, wanted), dim)| stride == wanted || dim.max() == 1)
    }

    /// The number of rows, which run along the last axis, in a run with these counts.
    pub fn rows(&self, counts: &[usize]) -> usize {
        self.shape[..self.shape.len() - 1].iter().map(|dim| dim.at(counts)).product()
    }

    /// The length of a row and the distance between its elements.
    pub fn columns(&self, counts: &[usize]) -> (usize, usize) {
        let last = self.shape.len() - 1;
        (self.shape[last].at(counts), self.strides[last])
    }

    /// The position of a row's first element.
    pub fn row_start(&self, mut row: usize, counts: &[usize]) -> usize {
        let mut start = self.offset;
        for (dim, stride) in self.shape.iter().zip(&self.strides).rev().skip(1) {
            let len = dim.at(counts);
            start += row % len * stride;
            row /= len;
        }
        start
    }

    /// The position of every element in a run with these counts, in row-major order.
    pub fn positions(&self, counts: &[usize]) -> impl Iterator<Item = usize> {
        let (len, stride) = self.columns(counts);
        (0..self.rows(counts)).flat_map(move |row| {
            let start = self.row_start(row, counts);
            (0..len).map(move |column| start + column * stride)
        })
    }
}
