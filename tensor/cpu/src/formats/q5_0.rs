//! Q5_0, whose fifth bits are reordered so that those of four columns lie in four bytes.

use std::ops::Range;

use kvern_quant::formats::q5_0::{HIGH, LOW};
use kvern_quant::{BitPlane, DType};

use super::{Layout, Quantised, Strip};
use crate::simd::Isa;

pub struct Q5_0;

const REORDERED_HIGH: BitPlane = BitPlane { stride: 4, ..HIGH };

impl Layout for Q5_0 {
    const DTYPE: DType = DType::Q5_0;
    const HALVES: Range<usize> = 0..2;

    #[inline(always)]
    fn reorder(at: usize, word: u32) -> u32 {
        // The product holds the nibble at shifts of 0, 7, 14 and 21, which puts its bit `i` at `8 * i`.
        let spread = |quad: u32| (((word >> (4 * quad) & 15) * 0x0020_4081) & 0x0101_0101) << quad;
        if at == HIGH.start { (0..8).map(spread).sum() } else { word }
    }

    fn restore(at: usize, word: u32) -> u32 {
        let bit = |column: u32| (word >> (column % 4 * 8 + column / 4) & 1) << column;
        if at == HIGH.start { (0..32).map(bit).sum() } else { word }
    }
}

impl Quantised for Q5_0 {
    const BITS: usize = 5;
    const CENTRE: i32 = 16;

    #[inline(always)]
    fn levels<I: Isa>(strip: Strip<I>, quad: usize) -> I::Ints {
        strip.join(strip.plane(LOW, quad), strip.plane(REORDERED_HIGH, quad))
    }
}
