//! Rows of `f32` times a panel of floats: the core of float matmuls and of attention.
//!
//! Each result is one chain of multiply-adds in ascending order, whatever micro-kernel it falls in.

use bytemuck::{cast, cast_slice};

use crate::formats::{Float, TILES};
use crate::simd::{Isa, LANES, VECTOR_BYTES, prefetch, vectorised};

/// The most rows in a micro-kernel.
pub const HEIGHT: usize = 6;

/// `sums[row][i] += Σ left[row][k] * panel[k][i]`, over the rows and the width of a panel.
pub struct FloatMatmul<'a> {
    pub rows: usize,
    pub left: &'a [f32],
    pub left_stride: usize,
    pub panel: &'a [u8],
    pub sums: &'a mut [f32],
    pub sums_stride: usize,
    /// Whether the sums start from zero, rather than from what they hold.
    pub fresh: bool,
}

pub fn multiply<I: Isa, F: Float>(isa: I, mut matmul: FloatMatmul) {
    vectorised!(isa, {
        for first in (0..matmul.rows).step_by(HEIGHT) {
            match matmul.rows - first {
                1 => rows::<I, F, 1>(isa, &mut matmul, first),
                2 => rows::<I, F, 2>(isa, &mut matmul, first),
                3 => rows::<I, F, 3>(isa, &mut matmul, first),
                4 => rows::<I, F, 4>(isa, &mut matmul, first),
                5 => rows::<I, F, 5>(isa, &mut matmul, first),
                _ => rows::<I, F, HEIGHT>(isa, &mut matmul, first),
            }
        }
    });
}

#[inline(always)]
fn rows<I: Isa, F: Float, const ROWS: usize>(isa: I, matmul: &mut FloatMatmul, first_row: usize) {
    if const { I::MANY_REGISTERS || ROWS <= 2 } {
        micro_kernel::<I, F, ROWS, TILES>(isa, matmul, first_row, 0);
    } else {
        for tile in 0..TILES {
            micro_kernel::<I, F, ROWS, 1>(isa, matmul, first_row, tile);
        }
    }
}

#[inline(always)]
fn micro_kernel<I: Isa, F: Float, const ROWS: usize, const WIDTH: usize>(
    isa: I,
    matmul: &mut FloatMatmul,
    first_row: usize,
    first_tile: usize,
) {
    let panel: &[[F::Lanes; TILES]] = cast_slice(matmul.panel);
    let mut left: [&[f32]; ROWS] = [&[]; ROWS];
    let mut sums = [[isa.splat(0.0); WIDTH]; ROWS];
    for row in 0..ROWS {
        left[row] = &matmul.left[(first_row + row) * matmul.left_stride..][..panel.len()];
        if !matmul.fresh {
            for tile in 0..WIDTH {
                sums[row][tile] = cast(*matmul.lanes(first_row + row, first_tile + tile));
            }
        }
    }
    for k in 0..panel.len() {
        // A full micro-kernel takes long enough over each line for the hardware to fetch the next.
        if ROWS < HEIGHT {
            for line in 0..size_of::<[F::Lanes; TILES]>().div_ceil(VECTOR_BYTES) {
                prefetch(&panel[k], line * VECTOR_BYTES);
            }
        }
        for tile in 0..WIDTH {
            let right = F::widen(isa, panel[k][first_tile + tile]);
            for row in 0..ROWS {
                sums[row][tile] = isa.mul_add(isa.splat(left[row][k]), right, sums[row][tile]);
            }
        }
    }
    for row in 0..ROWS {
        for tile in 0..WIDTH {
            *matmul.lanes(first_row + row, first_tile + tile) = cast(sums[row][tile]);
        }
    }
}

impl FloatMatmul<'_> {
    #[inline(always)]
    fn lanes(&mut self, row: usize, tile: usize) -> &mut [f32; LANES] {
        self.sums[row * self.sums_stride + tile * LANES..].first_chunk_mut().expect("sums span a panel")
    }
}
