//! Rows of `f32` times a band of floats: the core of float products and of attention.
//!
//! Each result is one chain of multiply-adds in ascending order, whatever tile it falls in.

use bytemuck::{cast, cast_slice};

use crate::formats::{Float, STRIPS};
use crate::simd::{Isa, LANES, VECTOR_BYTES, prefetch, vectorised};

/// The most rows in a tile.
pub const HEIGHT: usize = 6;

/// `sums[row][i] += Σ left[row][k] * band[k][i]`, over the rows and the width of a band.
pub struct FloatProduct<'a> {
    pub rows: usize,
    pub left: &'a [f32],
    pub left_stride: usize,
    pub band: &'a [u8],
    pub sums: &'a mut [f32],
    pub sums_stride: usize,
    /// Whether the sums start from zero, rather than from what they hold.
    pub fresh: bool,
}

pub fn multiply<I: Isa, F: Float>(isa: I, mut product: FloatProduct) {
    vectorised!(isa, {
        for first in (0..product.rows).step_by(HEIGHT) {
            match product.rows - first {
                1 => rows::<I, F, 1>(isa, &mut product, first),
                2 => rows::<I, F, 2>(isa, &mut product, first),
                3 => rows::<I, F, 3>(isa, &mut product, first),
                4 => rows::<I, F, 4>(isa, &mut product, first),
                5 => rows::<I, F, 5>(isa, &mut product, first),
                _ => rows::<I, F, HEIGHT>(isa, &mut product, first),
            }
        }
    });
}

#[inline(always)]
fn rows<I: Isa, F: Float, const ROWS: usize>(isa: I, product: &mut FloatProduct, first_row: usize) {
    if const { I::MANY_REGISTERS || ROWS <= 2 } {
        tile::<I, F, ROWS, STRIPS>(isa, product, first_row, 0);
    } else {
        for strip in 0..STRIPS {
            tile::<I, F, ROWS, 1>(isa, product, first_row, strip);
        }
    }
}

#[inline(always)]
fn tile<I: Isa, F: Float, const ROWS: usize, const WIDTH: usize>(
    isa: I,
    product: &mut FloatProduct,
    first_row: usize,
    first_strip: usize,
) {
    let band: &[[F::Lanes; STRIPS]] = cast_slice(product.band);
    let mut left: [&[f32]; ROWS] = [&[]; ROWS];
    let mut sums = [[isa.splat(0.0); WIDTH]; ROWS];
    for row in 0..ROWS {
        left[row] = &product.left[(first_row + row) * product.left_stride..][..band.len()];
        if !product.fresh {
            for strip in 0..WIDTH {
                sums[row][strip] = cast(*product.lanes(first_row + row, first_strip + strip));
            }
        }
    }
    for k in 0..band.len() {
        // A full tile takes long enough over each line for the hardware to fetch the next.
        if ROWS < HEIGHT {
            for line in 0..size_of::<[F::Lanes; STRIPS]>() / VECTOR_BYTES {
                prefetch(&band[k], line * VECTOR_BYTES);
            }
        }
        for strip in 0..WIDTH {
            let right = F::widen(isa, band[k][first_strip + strip]);
            for row in 0..ROWS {
                sums[row][strip] = isa.mul_add(isa.splat(left[row][k]), right, sums[row][strip]);
            }
        }
    }
    for row in 0..ROWS {
        for strip in 0..WIDTH {
            *product.lanes(first_row + row, first_strip + strip) = cast(sums[row][strip]);
        }
    }
}

impl FloatProduct<'_> {
    #[inline(always)]
    fn lanes(&mut self, row: usize, strip: usize) -> &mut [f32; LANES] {
        self.sums[row * self.sums_stride + strip * LANES..].first_chunk_mut().expect("sums span a band")
    }
}
