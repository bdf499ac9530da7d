//! Stores for data that will leave the caches before it is next read. They do not first read what they replace.

/// Fills `target` from `lines`.
pub fn fill_uncached<'a, const N: usize>(target: &mut [[f32; N]], lines: impl Iterator<Item = &'a [f32; N]>) {
    #[cfg(target_arch = "x86_64")]
    if N.is_multiple_of(4) && target.as_ptr().addr().is_multiple_of(16) {
        use std::arch::x86_64::{_mm_sfence, _mm_stream_ps};

        /// Orders the stores before any later access, also if `lines` panics.
        struct Fence;
        impl Drop for Fence {
            fn drop(&mut self) {
                // SAFETY: every x86-64 processor has this instruction.
                unsafe { _mm_sfence() }
            }
        }
        let _fence = Fence;
        for (target, line) in target.iter_mut().zip(lines) {
            for (target, &quad) in target.as_chunks_mut::<4>().0.iter_mut().zip(line.as_chunks::<4>().0) {
                // SAFETY: the target is four aligned floats, which nothing touches again before the fence.
                unsafe { _mm_stream_ps(target.as_mut_ptr(), bytemuck::cast(quad)) }
            }
        }
        return;
    }
    target.iter_mut().zip(lines).for_each(|(target, line)| *target = *line);
}
