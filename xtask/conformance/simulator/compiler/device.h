// CUDA's keywords, types and built-in functions, so that kernels compile as ordinary C++.

#include "../calls.h"

#define __global__
#define __device__
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __align__(bytes) __attribute__((aligned(bytes)))

using size_t = decltype(sizeof 0);

#pragma GCC visibility push(default)
// The scheduler changes these, but never as one thread sees them. Being constant, they are read without a hook.
extern const simulator::Index threadIdx asm("simulated_thread"), blockIdx asm("simulated_block");
extern const simulator::Index blockDim asm("simulated_threads"), gridDim asm("simulated_blocks");

extern "C" {
float expf(float), exp2f(float), expm1f(float), logf(float), log2f(float), log1pf(float), powf(float, float);
float sinf(float), cosf(float), tanhf(float), erff(float), erfcf(float), sqrtf(float), fmaf(float, float, float);
float floorf(float), ceilf(float), truncf(float), roundf(float), rintf(float), fmodf(float, float), ldexpf(float, int);
float fabsf(float), copysignf(float, float), fminf(float, float), fmaxf(float, float);
double exp(double), exp2(double), log(double), log2(double), pow(double, double), sin(double), cos(double);
double sqrt(double), floor(double), rint(double), fabs(double), fma(double, double, double);
void sincosf(float, float*, float*);
void *memcpy(void*, const void*, size_t), *memset(void*, int, size_t);
int abs(int), printf(const char*, ...);
}
#pragma GCC visibility pop

#define SIMULATED_VECTORS(name, T) \
    struct alignas(8) name##2 { T x, y; }; \
    struct alignas(16) name##4 { T x, y, z, w; }; \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; } \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
SIMULATED_VECTORS(int, int)
SIMULATED_VECTORS(uint, unsigned)
SIMULATED_VECTORS(float, float)

template <class A, class B, class T = decltype(A() | B())>
inline T min(A a, B b) { return T(a) < T(b) ? a : b; }
template <class A, class B, class T = decltype(A() | B())>
inline T max(A a, B b) { return T(a) > T(b) ? a : b; }

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline int __float2int_rz(float x) { return x != x ? 0 : x >= 0x1p31f ? 0x7fffffff : x < -0x1p31f ? 1 << 31 : int(x); }
inline int __float2int_rn(float x) { return __float2int_rz(rintf(x)); }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
// The card multiplies by a reciprocal, which it flushes to zero.
inline float __fdividef(float a, float b) { return fabsf(b) > 0x1p126f ? a * copysignf(0, b) : a / b; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return static_cast<unsigned long long>(a) * b >> 32; }

inline void __syncthreads(int line = __builtin_LINE()) { simulator::sync_block(false, line); }
inline int __syncthreads_or(int vote, int line = __builtin_LINE()) { return simulator::sync_block(vote, line)[0]; }
inline void __syncwarp(unsigned = ~0u) { simulator::sync_warp(); }
inline void __threadfence() {}
inline unsigned __ballot_sync(unsigned, int vote) { return simulator::ballot(vote)[0]; }
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

// As with CUDA's overloads, small integers come back as `int`.
template <class Given, class T = decltype(+Given())>
inline T __shfl_sync(unsigned, Given own, int source) {
    if constexpr (sizeof(T) == 4) {
        return __builtin_bit_cast(T, simulator::shuffle(__builtin_bit_cast(unsigned, T(own)), source)[0]);
    } else {
        simulator::Words got = simulator::shuffle(__builtin_bit_cast(unsigned long long, own), source);
        return __builtin_bit_cast(T, static_cast<unsigned long long>(got[1]) << 32 | got[0]);
    }
}

template <class T>
inline auto __shfl_xor_sync(unsigned mask, T own, int distance) {
    return __shfl_sync(mask, own, threadIdx.x ^ distance);
}

template <class T>
inline auto __shfl_up_sync(unsigned mask, T own, unsigned distance) {
    return __shfl_sync(mask, own, threadIdx.x - (threadIdx.x % 32 >= distance ? distance : 0));
}

#define SIMULATED_ATOMIC(name, result) \
    template <class T> \
    [[gnu::no_sanitize("thread")]] T name(T* word, decltype(T()) value) { \
        simulator::announce_atomic(word, sizeof(T)); \
        T old = *word; \
        return *word = result, old; \
    }
SIMULATED_ATOMIC(atomicAdd, old + value)
SIMULATED_ATOMIC(atomicMin, min(old, value))
SIMULATED_ATOMIC(atomicMax, max(old, value))
SIMULATED_ATOMIC(atomicOr, old | value)
SIMULATED_ATOMIC(atomicExch, value)

namespace simulator {

#ifdef __SANITIZE_THREAD__
constexpr bool HAS_HOOKS = true;
#else
constexpr bool HAS_HOOKS = false;
#endif

template <auto KERNEL, class = decltype(KERNEL)>
struct Caller;

template <auto KERNEL, class... Parameters>
struct Caller<KERNEL, void (*)(Parameters...)> {
    static constexpr unsigned SIZES[] = {sizeof(Parameters)..., 0};

    template <int... AT>
    static void spread(void** arguments) { KERNEL(*static_cast<Parameters*>(arguments[AT])...); }

    static constexpr Entry entry(unsigned most_threads, ...) {
        return {spread<__integer_pack(int(sizeof...(Parameters)))...>, SIZES, most_threads, HAS_HOOKS};
    }
};

}  // namespace simulator

// compile.sh adds one for each kernel, with its launch bounds.
#define SIMULATED_ENTRY(name, ...) \
    extern "C" [[gnu::visibility("default"), gnu::externally_visible]] \
    const simulator::Entry entry_##name = simulator::Caller<name>::entry(__VA_ARGS__);
