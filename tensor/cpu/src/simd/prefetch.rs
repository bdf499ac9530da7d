//! Hints that fetch memory before it is read, so that arithmetic and memory's latency overlap.

use std::ops::Range;
use std::sync::LazyLock;

use super::{Isa, VECTOR_BYTES};

/// More than any panel's block, whose fields are not read in order, plus what memory's latency takes.
const AHEAD: usize = 12 << 10;

/// Whether weights are fetched as data that is read once, so that they leave the rest in the caches. That gains 5% in
/// decoding on AMD's Zen 5. Intel's processors would keep such lines out of the second-level cache, and lose them.
static ONCE: LazyLock<bool> = LazyLock::new(|| {
    #[cfg(target_arch = "x86_64")]
    {
        // This flag means Zen 5 or later on any processor that also has AMD's SSE4a.
        is_x86_feature_detected!("avx512vp2intersect") && is_x86_feature_detected!("sse4a")
    }
    #[cfg(not(target_arch = "x86_64"))]
    false
});

/// Asks for the line that a stream reaches some time after byte `at` of `data`.
#[inline(always)]
pub fn prefetch<T>(data: &[T], at: usize) {
    request(data, at + AHEAD);
}

/// Asks for the line with byte `at` of `data`, even if that is beyond its end.
#[inline(always)]
pub fn request<T>(data: &[T], at: usize) {
    fetch(data.as_ptr().addr().wrapping_add(at), Cache::Second);
}

/// Asks for element `index` of `data` in the first-level cache, even if that is beyond its end.
#[inline(always)]
pub fn request_soon<T>(data: &[T], index: usize) {
    fetch(data.as_ptr().wrapping_add(index).addr(), Cache::First);
}

/// Asks for a line of weights.
pub fn fetch_line(address: usize) {
    fetch(address, Cache::for_weights(*ONCE));
}

/// Requests for weights that are spread evenly over several passes of work, so that memory is busy throughout.
#[derive(Clone, Copy)]
pub struct Stream {
    address: usize,
    stride: usize,
    once: bool,
}

impl Stream {
    /// Asks for as many bytes as `read` spans, at least `lead` bytes further on, in this many steps if they suffice.
    #[inline]
    pub fn ahead_of(read: Range<usize>, lead: usize, steps: usize) -> Self {
        Self::just_ahead_of(read, AHEAD.max(lead), steps)
    }

    /// The same with no more than that lead, for when several must stay in the first-level cache.
    #[inline]
    pub fn just_ahead_of(read: Range<usize>, lead: usize, steps: usize) -> Self {
        let stride = read.len().div_ceil(steps.max(1)).min(VECTOR_BYTES);
        Self { address: read.start + lead, stride, once: *ONCE }
    }

    /// One that keeps pace with this, so many bytes further on.
    #[inline(always)]
    pub fn beside(self, distance: usize) -> Self {
        Self { address: self.address + distance, ..self }
    }

    #[inline(always)]
    pub fn skip(&mut self, steps: usize) {
        self.address += steps * self.stride;
    }

    #[inline(always)]
    pub fn advance<I: Isa>(&mut self) {
        // Every processor that gains has AVX-512, so the other kernels are spared the branch.
        fetch(self.address, Cache::for_weights(I::MANY_REGISTERS && self.once));
        self.address += self.stride;
    }
}

/// Where a line goes.
#[derive(Clone, Copy)]
enum Cache {
    First,
    /// It can wait for more lines at once than the first.
    Second,
    /// As data that is read once.
    Passing,
}

impl Cache {
    #[inline(always)]
    fn for_weights(once: bool) -> Self {
        if once { Self::Passing } else { Self::Second }
    }
}

#[inline(always)]
fn fetch(_address: usize, _cache: Cache) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint that never faults, and every x86-64 processor has these.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_NTA, _MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        let line = std::ptr::without_provenance(_address);
        match _cache {
            Cache::First => _mm_prefetch::<_MM_HINT_T0>(line),
            Cache::Second => _mm_prefetch::<_MM_HINT_T1>(line),
            Cache::Passing => _mm_prefetch::<_MM_HINT_NTA>(line),
        }
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch is a hint that never faults, and every Armv8 processor has these.
    unsafe {
        use std::arch::asm;
        match _cache {
            Cache::First => {
                asm!("prfm pldl1keep, [{}]", in(reg) _address, options(nomem, nostack, preserves_flags))
            }
            _ => asm!("prfm pldl2keep, [{}]", in(reg) _address, options(nomem, nostack, preserves_flags)),
        }
    }
}
