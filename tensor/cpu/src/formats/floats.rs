//! The float types. A panel of them is a list of columns, each with a number for every row.

use std::ops::Range;

use bytemuck::{Pod, cast};
use kvern_quant::DType;

use super::Layout;
use crate::simd::{Isa, LANES};

pub trait Float: Layout {
    /// One column of a tile.
    type Lanes: Pod;

    fn widen<I: Isa>(isa: I, lanes: Self::Lanes) -> I::Floats;
}

macro_rules! float {
    ($name:ident, $bits:ty, $narrow:expr, |$isa:pat_param, $lanes:ident| $widen:expr) => {
        pub struct $name;

        impl Layout for $name {
            const DTYPE: DType = DType::$name;
            const NARROW: Range<usize> = $narrow;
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
