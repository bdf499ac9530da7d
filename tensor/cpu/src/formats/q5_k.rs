//! Q5_K, whose levels are nibbles under a plane of fifth bits.

use std::ops::Range;

use kvern_quant::DType;
use kvern_quant::formats::q5_k::{HIGH, LOW};

use super::{Layout, Quantised, Strip, sub_scales::six_bit_header};
use crate::simd::Isa;

pub struct Q5K;

impl Layout for Q5K {
    const DTYPE: DType = DType::Q5_K;
    const HALVES: Range<usize> = 0..4;
}

impl Quantised for Q5K {
    const BITS: usize = 5;
    const CENTRE: i32 = 0;

    #[inline(always)]
    fn levels<I: Isa>(strip: Strip<I>, quad: usize) -> I::Ints {
        strip.join(strip.plane(LOW, quad), strip.plane(HIGH, quad))
    }

    six_bit_header!();
}
