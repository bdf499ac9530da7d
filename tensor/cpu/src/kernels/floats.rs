//! Rows of `f32` times a panel of floats: the core of float matmuls and of attention.
//!
//! Each result is one chain of multiply-adds in ascending order, whatever micro-kernel it falls in.

use bytemuck::{cast, cast_slice};

use crate::formats::{Float, TILES};
use crate::simd::{Isa, LANES, VECTOR_BYTES, prefetch, vectorised};

/// The most rows in a micro-kernel.
pub const HEIGHT: usize = 6;
/// The terms that a full micro-kernel adds in a turn of its loop.
const UNROLLED: usize = 8;

/// `sums[row][i] += Σ left[row][k] * panel[k][i]`, over the rows and the width of a panel.
pub struct FloatMatmul<'a> {
    pub rows: usize,
    pub left: &'a [f32],
    pub left_stride: usize,
    /// The panel, in parts that follow one another along `k`.
    pub panels: &'a [&'a [u8]],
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
    let mut sums = [[isa.splat(0.0); WIDTH]; ROWS];
    if !matmul.fresh {
        for row in 0..ROWS {
            for tile in 0..WIDTH {
                sums[row][tile] = cast(*matmul.lanes(first_row + row, first_tile + tile));
            }
        }
    }
    let mut first = first_row * matmul.left_stride;
    for panel in matmul.panels {
        let panel: &[[F::Lanes; TILES]] = cast_slice(panel);
        let mut left: [&[f32]; ROWS] = [&[]; ROWS];
        for row in 0..ROWS {
            left[row] = &matmul.left[first + row * matmul.left_stride..][..panel.len()];
        }
        first += panel.len();
        // The processor foresees the end of a loop only if that has few turns.
        let unrolled =
            if const { ROWS == HEIGHT && I::UNROLLS } { panel.len() / UNROLLED * UNROLLED } else { 0 };
        for (turn, lines) in panel[..unrolled].as_chunks::<UNROLLED>().0.iter().enumerate() {
            let mut terms = left;
            for row in 0..ROWS {
                terms[row] = &left[row].as_chunks::<UNROLLED>().0[turn];
            }
            for k in 0..UNROLLED {
                add_term::<I, F, ROWS, WIDTH>(isa, &terms, k, &lines[k][first_tile..], &mut sums);
            }
        }
        for k in unrolled..panel.len() {
            // A full micro-kernel takes long enough over each line for the hardware to fetch the next.
            if ROWS < HEIGHT {
                for line in 0..size_of::<[F::Lanes; TILES]>().div_ceil(VECTOR_BYTES) {
                    prefetch(&panel[k], line * VECTOR_BYTES);
                }
            }
            add_term::<I, F, ROWS, WIDTH>(isa, &left, k, &panel[k][first_tile..], &mut sums);
        }
    }
    for row in 0..ROWS {
        for tile in 0..WIDTH {
            *matmul.lanes(first_row + row, first_tile + tile) = cast(sums[row][tile]);
        }
    }
}

#[inline(always)]
fn add_term<I: Isa, F: Float, const ROWS: usize, const WIDTH: usize>(
    isa: I,
    left: &[&[f32]; ROWS],
    k: usize,
    tiles: &[F::Lanes],
    sums: &mut [[I::Floats; WIDTH]; ROWS],
) {
    for tile in 0..WIDTH {
        let right = F::widen(isa, tiles[tile]);
        for row in 0..ROWS {
            sums[row][tile] = isa.add_product(sums[row][tile], isa.splat(left[row][k]), right);
        }
    }
}

impl FloatMatmul<'_> {
    #[inline(always)]
    fn lanes(&mut self, row: usize, tile: usize) -> &mut [f32; LANES] {
        self.sums[row * self.sums_stride + tile * LANES..].first_chunk_mut().expect("sums span a panel")
    }
}
