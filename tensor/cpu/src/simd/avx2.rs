//! AVX2 with FMA and F16C, and with or without AVX-VNNI's dot products: a vector is two registers.

use std::arch::{asm, x86_64::*};

use bytemuck::cast;

use super::{Isa, LANES, align_stack, intrinsics};

#[derive(Clone, Copy, Debug)]
pub struct Avx2<const VNNI: bool>(());

impl<const VNNI: bool> Avx2<VNNI> {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c")
            && (!VNNI || is_x86_feature_detected!("avxvnni"));
        present.then_some(Self(()))
    }
}

/// Evaluates the body on each register of the named vectors.
macro_rules! each {
    (|$($vector:ident),*| $body:expr) => {
        [{ $(let $vector = $vector[0];)* $body }, { $(let $vector = $vector[1];)* $body }]
    };
}

/// Hides a sum from the compiler, which would otherwise reorder the additions and their loads, and spill.
#[inline]
#[target_feature(enable = "avx2")]
fn pin(mut sum: __m256i) -> __m256i {
    // SAFETY: the template is a comment, so nothing runs.
    unsafe { asm!("/* {0} */", inout(ymm_reg) sum, options(nostack, preserves_flags)) };
    sum
}

impl<const VNNI: bool> Isa for Avx2<VNNI> {
    type Floats = [__m256; 2];
    type Ints = [__m256i; 2];

    const NARROW_SUMS: bool = !VNNI;

    #[inline(always)]
    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn enabled<R>(work: impl FnOnce() -> R) -> R {
            align_stack();
            work()
        }
        #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
        fn with_vnni<R>(work: impl FnOnce() -> R) -> R {
            align_stack();
            work()
        }
        // SAFETY: `self` proves that the processor has these features.
        unsafe { if const { VNNI } { with_vnni(work) } else { enabled(work) } }
    }

    intrinsics! {
        fn f16_to_floats(halves: [u16; LANES]) -> Self::Floats {
            let halves: [__m128i; 2] = cast(halves);
            each!(|halves| _mm256_cvtph_ps(halves))
        }
        fn bf16_to_floats(halves: [u16; LANES]) -> Self::Floats {
            let halves: [__m128i; 2] = cast(halves);
            cast(each!(|halves| _mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(halves))))
        }
        fn ints_to_floats(a: Self::Ints) -> Self::Floats {
            each!(|a| _mm256_cvtepi32_ps(a))
        }
        fn mul(a: Self::Floats, b: Self::Floats) -> Self::Floats {
            each!(|a, b| _mm256_mul_ps(a, b))
        }
        fn mul_add(a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats {
            each!(|a, b, c| _mm256_fmadd_ps(a, b, c))
        }
        fn add_product(sum: Self::Floats, a: Self::Floats, b: Self::Floats) -> Self::Floats {
            each!(|sum, a, b| _mm256_castsi256_ps(pin(_mm256_castps_si256(_mm256_fmadd_ps(a, b, sum)))))
        }
        fn add(a: Self::Ints, b: Self::Ints) -> Self::Ints {
            each!(|a, b| _mm256_add_epi32(a, b))
        }
        fn and(a: Self::Ints, b: Self::Ints) -> Self::Ints {
            each!(|a, b| _mm256_and_si256(a, b))
        }
        fn xor(a: Self::Ints, b: Self::Ints) -> Self::Ints {
            each!(|a, b| _mm256_xor_si256(a, b))
        }
        fn shift_left(a: Self::Ints, bits: usize) -> Self::Ints {
            each!(|a| _mm256_sllv_epi32(a, _mm256_set1_epi32(bits as i32)))
        }
        fn shift_right(a: Self::Ints, bits: usize) -> Self::Ints {
            each!(|a| _mm256_srlv_epi32(a, _mm256_set1_epi32(bits as i32)))
        }
        fn mul_ints(a: Self::Ints, b: Self::Ints) -> Self::Ints {
            each!(|a, b| _mm256_mullo_epi32(a, b))
        }
        fn look_up(table: [u8; 16], indices: Self::Ints) -> Self::Ints {
            each!(|indices| _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(cast(table)), indices))
        }
        fn dot(sum: Self::Ints, unsigned: Self::Ints, signed: Self::Ints) -> Self::Ints {
            if const { VNNI } {
                each!(|sum, unsigned, signed| pin(_mm256_dpbusd_avx_epi32(sum, unsigned, signed)))
            } else {
                each!(|sum, unsigned, signed| pin(_mm256_add_epi16(sum, _mm256_maddubs_epi16(unsigned, signed))))
            }
        }
        fn multiplier(bytes: Self::Ints, byte: usize) -> Self::Ints {
            if const { VNNI } {
                return each!(|bytes| _mm256_srai_epi32::<24>(_mm256_sllv_epi32(bytes, _mm256_set1_epi32(24 - 8 * byte as i32))));
            }
            let first = _mm256_broadcastsi128_si256(_mm_set_epi32(0x0c0c_0c0c, 0x0808_0808, 0x0404_0404, 0));
            let picks = _mm256_add_epi8(first, _mm256_set1_epi8(byte as i8));
            each!(|bytes| _mm256_srai_epi16::<8>(_mm256_shuffle_epi8(bytes, picks)))
        }
        fn scale_sum(sum: Self::Ints, multiplier: Self::Ints) -> Self::Ints {
            if const { VNNI } {
                each!(|sum, multiplier| _mm256_mullo_epi32(sum, multiplier))
            } else {
                each!(|sum, multiplier| _mm256_madd_epi16(sum, multiplier))
            }
        }
        fn transpose_squares(rows: [Self::Ints; 4]) -> [Self::Ints; 4] {
            let [a, b, c, d] = rows;
            let (ab, cd) = (each!(|a, b| _mm256_unpacklo_epi32(a, b)), each!(|c, d| _mm256_unpacklo_epi32(c, d)));
            let [first, second] = [each!(|ab, cd| _mm256_unpacklo_epi64(ab, cd)), each!(|ab, cd| _mm256_unpackhi_epi64(ab, cd))];
            let (ab, cd) = (each!(|a, b| _mm256_unpackhi_epi32(a, b)), each!(|c, d| _mm256_unpackhi_epi32(c, d)));
            [first, second, each!(|ab, cd| _mm256_unpacklo_epi64(ab, cd)), each!(|ab, cd| _mm256_unpackhi_epi64(ab, cd))]
        }
        fn dot_halves(total: Self::Ints, a: Self::Ints, b: Self::Ints) -> Self::Ints {
            if const { VNNI } {
                each!(|total, a, b| _mm256_dpwssd_avx_epi32(total, a, b))
            } else {
                each!(|total, a, b| _mm256_add_epi32(total, _mm256_madd_epi16(a, b)))
            }
        }
    }
}
