//! Panels of pages as the right operand of a float matmul, whatever their type.

use bytemuck::{cast_slice, cast_slice_mut};
use kvern_quant::DType;

use crate::formats::{BF16, F16, F32, Float, PANEL};
use crate::kernels::floats::{self, FloatMatmul};
use crate::kernels::matmul::blocks::{self, Matrix};
use crate::kernels::page_blocks::{self, Line};
use crate::memory::Pages;
use crate::simd::{Isa, vectorised};

/// Quantised pages are widened into `lines` on the way.
pub fn multiply<I: Isa>(isa: I, pages: &Pages, matmul: FloatMatmul, lines: &mut [Line]) {
    match pages.dtype {
        DType::F32 => floats::multiply::<I, F32>(isa, matmul),
        DType::F16 => floats::multiply::<I, F16>(isa, matmul),
        DType::BF16 => floats::multiply::<I, BF16>(isa, matmul),
        dtype => {
            let mut first = 0;
            for blocks in matmul.panels.iter().flat_map(|panel| panel.chunks(PANEL * dtype.block_bytes())) {
                let part = FloatMatmul {
                    left: &matmul.left[first..],
                    panels: &[page_blocks::widen(isa, pages, blocks, lines)],
                    sums: matmul.sums,
                    fresh: matmul.fresh && first == 0,
                    ..matmul
                };
                first += blocks.len() / dtype.block_bytes();
                floats::multiply::<I, F32>(isa, part);
            }
        }
    }
}

/// The `index`th panel of dimensions of a panel of keys, as a line for each slot. It takes two squares of `lines`.
pub fn transposed<'a, I: Isa>(
    isa: I,
    pages: &Pages,
    keys: &[u8],
    index: usize,
    lines: &'a mut [Line],
) -> &'a [Line] {
    let square_bytes = PANEL * PANEL / pages.dtype.block_len() * pages.dtype.block_bytes();
    let square = keys.chunks(square_bytes).nth(index).expect("values are no longer than keys");
    let (by_dimension, by_slot) = lines.split_at_mut(PANEL);
    let elements: &[f32] = cast_slice(match pages.dtype {
        DType::F32 => square,
        DType::F16 => widen::<I, F16>(isa, square, by_dimension),
        DType::BF16 => widen::<I, BF16>(isa, square, by_dimension),
        _ => page_blocks::widen(isa, pages, square, by_dimension),
    });
    let source = Matrix { elements, strides: [1, PANEL] };
    blocks::copy(isa, source, [PANEL, elements.len() / PANEL], by_slot.as_flattened_mut(), PANEL);
    by_slot
}

fn widen<'a, I: Isa, F: Float>(isa: I, narrow: &[u8], lines: &'a mut [Line]) -> &'a [u8] {
    let narrow: &[F::Lanes] = cast_slice(narrow);
    let wide: &mut [I::Floats] = &mut cast_slice_mut(lines)[..narrow.len()];
    vectorised!(isa, {
        for (wide, &lanes) in wide.iter_mut().zip(narrow) {
            *wide = F::widen(isa, lanes);
        }
    });
    cast_slice(wide)
}
