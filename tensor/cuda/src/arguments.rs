//! Operands and guards, laid out as `views.cu` declares them.

use kvern_graph::{MAX_RANK, View};
use kvern_quant::DType;

use crate::source::type_number;

/// `View` in `views.cu`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Strided {
    pub address: u64,
    pub offset: i64,
    pub strides: [i64; MAX_RANK],
    pub lens: [u32; MAX_RANK],
    pub dtype: i32,
}

impl Strided {
    pub fn new(address: u64, dtype: DType, view: &View, counts: &[usize]) -> Self {
        let (mut strides, mut lens) = ([0; MAX_RANK], [1; MAX_RANK]);
        for (axis, (dim, &stride)) in
            (MAX_RANK - view.shape.len()..).zip(view.shape.iter().zip(&view.strides))
        {
            (lens[axis], strides[axis]) = (dim.at(counts) as u32, stride as i64);
        }
        Self { address, offset: view.offset as i64, strides, lens, dtype: type_number(dtype) }
    }

    /// Counts axes from the last, which is 0, as the methods below do.
    pub fn len(self, axis: usize) -> usize {
        self.lens[MAX_RANK - 1 - axis] as usize
    }

    pub fn rows(self) -> usize {
        (1..MAX_RANK).map(|axis| self.len(axis)).product()
    }

    pub fn size(self) -> usize {
        self.rows() * self.len(0)
    }

    /// With an axis moved to the end, and the others in their order.
    pub fn ending_with(mut self, axis: usize) -> Self {
        self.lens[MAX_RANK - 1 - axis..].rotate_left(1);
        self.strides[MAX_RANK - 1 - axis..].rotate_left(1);
        self
    }

    /// The part in the shape of `part` that begins at `start` on an axis.
    pub fn slice(self, axis: usize, start: usize, part: Self) -> Self {
        Self {
            offset: self.offset + start as i64 * self.strides[MAX_RANK - 1 - axis],
            lens: part.lens,
            ..self
        }
    }
}

/// `Guard` in `views.cu`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Guard {
    pub fault: u64,
    pub node: i32,
    pub limit: i32,
}
