//! Copies blocks of strided matrices into row-major order.

use wide::f32x4;

use crate::formats::PANEL;
use crate::simd::{Isa, LANES, request, vectorised};

#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub elements: &'a [f32],
    /// From row to row, and from column to column.
    pub strides: [usize; 2],
}

impl Matrix<'_> {
    /// The part whose first element is this one.
    #[inline(always)]
    pub fn from(self, [row, column]: [usize; 2]) -> Self {
        Self { elements: &self.elements[row * self.strides[0] + column * self.strides[1]..], ..self }
    }

    /// Asks for a block, if its rows or its columns lie in one piece. The hardware would not foresee it.
    #[inline(always)]
    pub fn request(self, [row, column]: [usize; 2], [rows, columns]: [usize; 2]) {
        let (runs, stride, len) = match self.strides {
            [stride, 1] => (rows, stride, columns),
            [1, stride] => (columns, stride, rows),
            _ => return,
        };
        let start = row * self.strides[0] + column * self.strides[1];
        for run in 0..runs {
            for at in (0..len).step_by(LANES) {
                request(self.elements, (start + run * stride + at) * size_of::<f32>());
            }
        }
    }
}

/// Copies a block as one panel of columns after another. The last is padded with zeros.
pub fn copy_panels<I: Isa>(isa: I, source: Matrix, [rows, columns]: [usize; 2], panels: &mut [f32]) {
    let mut first = 0;
    if source.strides[1] == 1 {
        first = columns / PANEL * PANEL;
        let lines = panels.as_chunks_mut::<PANEL>().0;
        vectorised!(isa, {
            for row in 0..rows {
                source.request([row + 4, 0], [1, columns]);
                for (panel, line) in source.from([row, 0]).elements[..first].as_chunks().0.iter().enumerate()
                {
                    lines[panel * rows + row] = *line;
                }
            }
        });
    }
    for column in (first..columns).step_by(PANEL) {
        let (panel, width) = (&mut panels[column * rows..][..PANEL * rows], PANEL.min(columns - column));
        if width < PANEL {
            panel.fill(0.0);
        }
        copy(isa, source.from([0, column]), [rows, width], panel, PANEL);
    }
}

/// Copies a block to rows that start `stride` apart.
pub fn copy<I: Isa>(isa: I, source: Matrix, [rows, columns]: [usize; 2], target: &mut [f32], stride: usize) {
    let whole = match source.strides {
        [_, 1] => {
            for row in 0..rows {
                target[row * stride..][..columns].copy_from_slice(&source.from([row, 0]).elements[..columns]);
            }
            return;
        }
        [1, _] => [rows, columns].map(|len| len / 4 * 4),
        _ => [0, 0],
    };
    vectorised!(isa, transpose(source, whole, target, stride));
    for row in 0..rows {
        for column in if row < whole[0] { whole[1] } else { 0 }..columns {
            target[row * stride + column] = source.from([row, column]).elements[0];
        }
    }
}

/// Copies whole squares of four from a matrix whose columns lie in one piece.
#[inline(always)]
fn transpose(source: Matrix, [rows, columns]: [usize; 2], target: &mut [f32], stride: usize) {
    for column in (0..columns).step_by(4) {
        let mut sources: [&[[f32; 4]]; 4] = [&[]; 4];
        for index in 0..4 {
            sources[index] = source.from([0, column + index]).elements[..rows].as_chunks().0;
        }
        for square in 0..rows / 4 {
            let [a, b, c, d] = sources;
            let turned =
                f32x4::transpose([a[square].into(), b[square].into(), c[square].into(), d[square].into()]);
            for index in 0..4 {
                target[(4 * square + index) * stride + column..][..4]
                    .copy_from_slice(turned[index].as_array());
            }
        }
    }
}
