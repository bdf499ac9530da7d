//! Q8_0, whose signed bytes become levels when their top bit is flipped.

use std::ops::Range;

use kvern_quant::DType;

use super::{Layout, Quantised, Strip};
use crate::simd::Isa;

pub struct Q8_0;

impl Layout for Q8_0 {
    const DTYPE: DType = DType::Q8_0;
    const HALVES: Range<usize> = 0..2;
}

impl Quantised for Q8_0 {
    const BITS: usize = 8;
    const CENTRE: i32 = 128;

    #[inline(always)]
    fn levels<I: Isa>(strip: Strip<I>, quad: usize) -> I::Ints {
        strip.isa.xor(strip.word(2 + 4 * quad), strip.isa.splat_byte(0x80))
    }
}
