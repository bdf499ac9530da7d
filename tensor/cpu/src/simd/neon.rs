//! Arm's NEON with dot products, and with or without i8mm's small matrix products: a vector is four registers.
//!
//! Stable Rust has no intrinsics for either, so those are inline assembly.

use std::arch::{aarch64::*, asm, is_aarch64_feature_detected};

use bytemuck::cast;

use super::{Isa, LANES, intrinsics};

#[derive(Clone, Copy, Debug)]
pub struct Neon<const I8MM: bool>(());

impl<const I8MM: bool> Neon<I8MM> {
    pub fn detect() -> Option<Self> {
        let present =
            is_aarch64_feature_detected!("dotprod") && (!I8MM || is_aarch64_feature_detected!("i8mm"));
        present.then_some(Self(()))
    }
}

/// Evaluates the body on each register of the named vectors.
macro_rules! each {
    (|$($vector:ident),*| $body:expr) => {[
        { $(let $vector = $vector[0];)* $body },
        { $(let $vector = $vector[1];)* $body },
        { $(let $vector = $vector[2];)* $body },
        { $(let $vector = $vector[3];)* $body },
    ]};
}

/// Adds to each lane the four products of its signed bytes.
#[inline]
#[target_feature(enable = "dotprod")]
fn sdot(mut sum: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
    // SAFETY: the function's feature has this instruction, which touches only these registers.
    unsafe {
        asm!("sdot {:v}.4s, {:v}.16b, {:v}.16b", inout(vreg) sum, in(vreg) a, in(vreg) b, options(nomem, nostack, preserves_flags))
    };
    sum
}

/// Adds to lane `2 * i + j` the eight products of the signed bytes in half `i` of `a` and half `j` of `b`.
#[inline]
#[target_feature(enable = "i8mm")]
fn smmla(mut sum: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
    // SAFETY: the function's feature has this instruction, which touches only these registers.
    unsafe {
        asm!("smmla {:v}.4s, {:v}.16b, {:v}.16b", inout(vreg) sum, in(vreg) a, in(vreg) b, options(nomem, nostack, preserves_flags))
    };
    sum
}

impl<const I8MM: bool> Isa for Neon<I8MM> {
    type Floats = [float32x4_t; 4];
    type Ints = [int32x4_t; 4];

    const SIGNED_LEVELS: bool = true;
    const SQUARES: bool = I8MM;

    #[inline(always)]
    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "dotprod")]
        fn with_dotprod<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        #[target_feature(enable = "dotprod,i8mm")]
        fn with_i8mm<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: `self` proves that the processor has these features.
        unsafe { if const { I8MM } { with_i8mm(work) } else { with_dotprod(work) } }
    }

    intrinsics! {
        fn f16_to_floats(halves: [u16; LANES]) -> Self::Floats {
            let halves: [uint16x4_t; 4] = cast(halves);
            each!(|halves| vcvt_f32_f16(vreinterpret_f16_u16(halves)))
        }
        fn bf16_to_floats(halves: [u16; LANES]) -> Self::Floats {
            let halves: [uint16x4_t; 4] = cast(halves);
            cast(each!(|halves| vshll_n_u16::<16>(halves)))
        }
        fn ints_to_floats(a: Self::Ints) -> Self::Floats {
            each!(|a| vcvtq_f32_s32(a))
        }
        fn mul(a: Self::Floats, b: Self::Floats) -> Self::Floats {
            each!(|a, b| vmulq_f32(a, b))
        }
        fn mul_add(a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats {
            each!(|a, b, c| vfmaq_f32(c, a, b))
        }
        fn add(a: Self::Ints, b: Self::Ints) -> Self::Ints {
            each!(|a, b| vaddq_s32(a, b))
        }
        fn and(a: Self::Ints, b: Self::Ints) -> Self::Ints {
            each!(|a, b| vandq_s32(a, b))
        }
        fn xor(a: Self::Ints, b: Self::Ints) -> Self::Ints {
            each!(|a, b| veorq_s32(a, b))
        }
        fn shift_left(a: Self::Ints, bits: usize) -> Self::Ints {
            each!(|a| vshlq_s32(a, vdupq_n_s32(bits as i32)))
        }
        fn shift_right(a: Self::Ints, bits: usize) -> Self::Ints {
            cast(each!(|a| vshlq_u32(cast(a), vdupq_n_s32(-(bits as i32)))))
        }
        fn mul_ints(a: Self::Ints, b: Self::Ints) -> Self::Ints {
            each!(|a, b| vmulq_s32(a, b))
        }
        fn look_up(table: [u8; 16], indices: Self::Ints) -> Self::Ints {
            cast(each!(|indices| vqtbl1q_u8(cast(table), cast(indices))))
        }
        fn dot(sum: Self::Ints, levels: Self::Ints, signed: Self::Ints) -> Self::Ints {
            each!(|sum, levels, signed| sdot(sum, levels, signed))
        }
        fn multiplier(bytes: Self::Ints, byte: usize) -> Self::Ints {
            each!(|bytes| vshrq_n_s32::<24>(vshlq_s32(bytes, vdupq_n_s32(24 - 8 * byte as i32))))
        }
        fn scale_sum(sum: Self::Ints, multiplier: Self::Ints) -> Self::Ints {
            each!(|sum, multiplier| vmulq_s32(sum, multiplier))
        }
        fn dot_halves(total: Self::Ints, a: Self::Ints, b: Self::Ints) -> Self::Ints {
            each!(|total, a, b| {
                let low = vmlal_s16(total, vmovn_s32(a), vmovn_s32(b));
                vmlal_s16(low, vshrn_n_s32::<16>(a), vshrn_n_s32::<16>(b))
            })
        }

        fn zip_quads(quads: [Self::Ints; 2]) -> [Self::Ints; 2] {
            let [a, b] = quads;
            [each!(|a, b| vzip1q_s32(a, b)), each!(|a, b| vzip2q_s32(a, b))]
        }
        fn unzip_quads(zipped: [Self::Ints; 2]) -> [Self::Ints; 2] {
            let [a, b] = zipped;
            [each!(|a, b| vuzp1q_s32(a, b)), each!(|a, b| vuzp2q_s32(a, b))]
        }
        fn swap_squares(sums: [Self::Ints; 2]) -> [Self::Ints; 2] {
            let [a, b]: [[int64x2_t; 4]; 2] = cast(sums);
            cast([each!(|a, b| vzip1q_s64(a, b)), each!(|a, b| vzip2q_s64(a, b))])
        }
        fn dot_squares(squares: Self::Ints, zipped: Self::Ints, tokens: [[i32; 2]; 2]) -> Self::Ints {
            assert!(I8MM, "only i8mm multiplies squares");
            each!(|squares, zipped| smmla(squares, cast(tokens), zipped))
        }
    }
}
