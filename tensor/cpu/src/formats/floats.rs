//! The float types. A panel of them is a list of columns, each with a number for every row.

use std::ops::Range;

use bytemuck::{Pod, cast};
use kvern_quant::DType;
use kvern_quant::formats::f8_e4m3::{HALF_GAIN, to_half};

use super::Layout;
use crate::simd::{Isa, LANES};

pub trait Float: Layout {
    /// One column of a tile.
    type Lanes: Pod;

    fn widen<I: Isa>(isa: I, lanes: Self::Lanes) -> I::Floats;
}

macro_rules! float {
    ($name:ident, $bits:ty, $narrow:expr, |$isa:pat_param, $lanes:ident| $widen:expr) => {
        #[allow(non_camel_case_types, reason = "these are the names of the types")]
        pub struct $name;

        impl Layout for $name {
            const DTYPE: DType = DType::$name;
            const NARROW: Range<usize> = $narrow;
            const NARROW_BYTES: usize = size_of::<$bits>();
        }

        impl Float for $name {
            type Lanes = [$bits; LANES];

            #[inline(always)]
            fn widen<I: Isa>($isa: I, $lanes: Self::Lanes) -> I::Floats {
                $widen
            }
        }
    };
}
float!(F32, f32, 0..0, |_, lanes| cast(lanes));
float!(F16, u16, 0..2, |isa, lanes| isa.f16_to_floats(lanes));
float!(BF16, u16, 0..2, |isa, lanes| isa.bf16_to_floats(lanes));
float!(F8_E4M3, u8, 0..1, |isa, lanes| widen_bytes(isa, lanes, to_half, HALF_GAIN));

/// Eight-bit floats, by way of the halves that are `gain` times smaller.
#[inline(always)]
pub fn widen_bytes<I: Isa>(isa: I, codes: [u8; LANES], to_half: impl Fn(u8) -> u16, gain: f32) -> I::Floats {
    let mut halves = [0; LANES];
    for lane in 0..LANES {
        halves[lane] = to_half(codes[lane]);
    }
    isa.mul(isa.f16_to_floats(halves), isa.splat(gain))
}
