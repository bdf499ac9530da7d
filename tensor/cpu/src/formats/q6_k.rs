//! Q6_K, whose levels are nibbles under a plane of bit pairs, and whose sub-scales are plain bytes.

use std::ops::Range;

use kvern_quant::DType;
use kvern_quant::formats::q6_k::{HIGH, LOW, SCALE, SUB_SCALES};

use super::{Layout, Quantised, Strip};
use crate::simd::Isa;

pub struct Q6K;

impl Layout for Q6K {
    const DTYPE: DType = DType::Q6_K;
    const HALVES: Range<usize> = SCALE..SCALE + 2;
}

impl Quantised for Q6K {
    const BITS: usize = 6;
    const CENTRE: i32 = 32;
    const GROUP: usize = 16;

    #[inline(always)]
    fn levels<I: Isa>(strip: Strip<I>, quad: usize) -> I::Ints {
        strip.join(strip.plane(LOW, quad), strip.plane(HIGH, quad))
    }

    #[inline(always)]
    fn sub_scales<I: Isa>(strip: Strip<I>, quad: usize) -> I::Ints {
        strip.word(SUB_SCALES + 4 * quad)
    }
}
