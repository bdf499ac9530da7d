//! AVX-512 with VNNI: a vector is one register, and a dot product one instruction.

use std::arch::{asm, x86_64::*};

use bytemuck::cast;

use super::{Avx2, Isa, LANES, align_stack, intrinsics, unrolled};

#[derive(Clone, Copy, Debug)]
pub struct Avx512(());

impl Avx512 {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vnni");
        Avx2::<false>::detect().filter(|_| present).map(|_| Self(()))
    }
}

/// Keeps a sum in its place among the loads and prefetches, which the compiler would otherwise bunch.
#[inline]
#[target_feature(enable = "avx512f")]
fn pin(mut sum: __m512i) -> __m512i {
    // SAFETY: the template is a comment, so nothing runs.
    unsafe { asm!("/* {0} */", inout(zmm_reg) sum, options(nostack, preserves_flags)) };
    sum
}

impl Isa for Avx512 {
    type Floats = __m512;
    type Ints = __m512i;

    /// On Zen 5, twice as many were level with loads.
    const PERMUTED: usize = 512;
    const MANY_REGISTERS: bool = true;
    /// On Zen 4, several were slower.
    const STREAMS: usize = 1;

    #[inline(always)]
    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512vnni")]
        fn enabled<R>(work: impl FnOnce() -> R) -> R {
            align_stack();
            work()
        }
        // SAFETY: `self` proves that the processor has these features, and those of AVX2 that they imply.
        unsafe { enabled(work) }
    }

    intrinsics! {
        fn f16_to_floats(halves: [u16; LANES]) -> __m512 {
            _mm512_cvtph_ps(cast(halves))
        }
        fn bf16_to_floats(halves: [u16; LANES]) -> __m512 {
            cast(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(cast(halves))))
        }
        fn ints_to_floats(a: __m512i) -> __m512 {
            _mm512_cvtepi32_ps(a)
        }
        fn mul(a: __m512, b: __m512) -> __m512 {
            _mm512_mul_ps(a, b)
        }
        fn mul_add(a: __m512, b: __m512, c: __m512) -> __m512 {
            _mm512_fmadd_ps(a, b, c)
        }
        fn add(a: __m512i, b: __m512i) -> __m512i {
            _mm512_add_epi32(a, b)
        }
        fn and(a: __m512i, b: __m512i) -> __m512i {
            _mm512_and_si512(a, b)
        }
        fn xor(a: __m512i, b: __m512i) -> __m512i {
            _mm512_xor_si512(a, b)
        }
        fn shift_left(a: __m512i, bits: usize) -> __m512i {
            _mm512_sllv_epi32(a, _mm512_set1_epi32(bits as i32))
        }
        fn shift_right(a: __m512i, bits: usize) -> __m512i {
            _mm512_srlv_epi32(a, _mm512_set1_epi32(bits as i32))
        }
        fn mul_ints(a: __m512i, b: __m512i) -> __m512i {
            _mm512_mullo_epi32(a, b)
        }
        fn look_up(table: [u8; 16], indices: __m512i) -> __m512i {
            _mm512_shuffle_epi8(_mm512_broadcast_i32x4(cast(table)), indices)
        }
        fn permute_halves(table: &[u16], indices: __m512i) -> __m512i {
            // A permute reads 64 halves, and each higher bit of the index chooses between two results.
            let parts = table.as_chunks::<64>().0;
            let mut found = [indices; Self::PERMUTED / 64];
            for part in 0..parts.len() {
                let [first, second] = cast(parts[part]);
                found[part] = _mm512_permutex2var_epi16(first, indices, second);
            }
            unrolled!(if { true }, for level in 0..{ (Avx512::PERMUTED / 64).ilog2() as usize } {
                let is_set = _mm512_test_epi16_mask(indices, _mm512_set1_epi16(64 << level));
                for part in 0..parts.len() >> (level + 1) {
                    found[part] = _mm512_mask_blend_epi16(is_set, found[2 * part], found[2 * part + 1]);
                }
            });
            found[0]
        }
        fn dot(sum: __m512i, unsigned: __m512i, signed: __m512i) -> __m512i {
            pin(_mm512_dpbusd_epi32(sum, unsigned, signed))
        }
        fn multiplier(bytes: __m512i, byte: usize) -> __m512i {
            _mm512_srai_epi32::<24>(_mm512_sllv_epi32(bytes, _mm512_set1_epi32(24 - 8 * byte as i32)))
        }
        fn scale_sum(sum: __m512i, multiplier: __m512i) -> __m512i {
            _mm512_mullo_epi32(sum, multiplier)
        }
        fn dot_halves(total: __m512i, a: __m512i, b: __m512i) -> __m512i {
            _mm512_dpwssd_epi32(total, a, b)
        }
    }
}
