// The functions of the kernels' ptx.cu, which says what each means. Most are carried out by the driver's library.

[[gnu::visibility("default")]] extern unsigned char* const SIMULATED_SHARED asm("simulated_shared");

inline unsigned char* shared_memory() { return SIMULATED_SHARED; }
inline void allow_next_kernel() {}
inline void wait_for_earlier_kernels() { simulator::wait_for_earlier_kernels(); }

inline unsigned to_halves(float low, float high) { return simulator::to_halves(low, high); }
inline unsigned on_line(unsigned pair, unsigned line) { return simulator::on_line(pair, line); }

inline float low_half(unsigned pair) {
    using Halves = short __attribute__((vector_size(16)));
    return __builtin_ia32_vcvtph2ps(Halves(simulator::Words{pair}))[0];
}

inline float high_half(unsigned pair) { return low_half(pair >> 16); }

inline unsigned pick_bytes(unsigned low, unsigned high, unsigned picks) {
    return simulator::pick_bytes(low, high, picks);
}

inline float quick_exp2(float x) { return x < -126 ? 0 : exp2f(x); }
inline unsigned warp_max(unsigned own) { return simulator::warp_max(own)[0]; }

inline uint4 load_once(const uint4* from) { return *from; }
inline float4 load_fresh(const float4* from) { return *from; }
inline void prefetch(const void* from, unsigned bytes) { simulator::prefetch(from, bytes); }

inline void copy_async(void* to, const void* from, bool is_read) { simulator::copy_async(to, from, is_read); }
inline void commit_copies() { simulator::commit_copies(); }

template <int PENDING>
inline void wait_for_copies() { simulator::wait_for_copies(PENDING); }

inline uint4 load_matrices(const void* row, int line = __builtin_LINE()) {
    simulator::Words words = simulator::load_matrices(row, line);
    return {words[0], words[1], words[2], words[3]};
}

inline uint4 load_matrices_transposed(const void* row, int line = __builtin_LINE()) {
    simulator::Words words = simulator::load_matrices_transposed(row, line);
    return {words[0], words[1], words[2], words[3]};
}

// Sums are in registers on a card, so they need no hooks.
[[gnu::no_sanitize("thread", "alignment")]]
inline void mma(float (&sums)[4], uint4 a, unsigned b_low, unsigned b_high, int line = __builtin_LINE()) {
    simulator::Words four;
    __builtin_memcpy(&four, sums, sizeof four);
    four = simulator::mma(four, simulator::Words{a.x, a.y, a.z, a.w}, b_low, b_high, line);
    __builtin_memcpy(sums, &four, sizeof four);
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

inline void publish_to_tensor_cores() { simulator::publish_to_tensor_cores(); }
inline void warpgroup_begin(int line = __builtin_LINE()) { simulator::warpgroup_begin(line); }
inline void warpgroup_commit(int line = __builtin_LINE()) { simulator::warpgroup_commit(line); }
inline void pin(float&) {}

template <int PENDING>
inline void warpgroup_wait(int line = __builtin_LINE()) { simulator::warpgroup_wait(PENDING, line); }

template <int OCTETS>
inline void warpgroup_mma(float (&sums)[OCTETS][4], uint4 a, const void* b, int line = __builtin_LINE()) {
    static_assert(OCTETS >= 1 && OCTETS <= 32);
    simulator::warpgroup_mma(sums[0], simulator::Words{a.x, a.y, a.z, a.w}, b, OCTETS, line);
}

#endif
