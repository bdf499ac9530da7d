// How the warps of a block, and the blocks of a launch, work together.

// A kernel for blocks of at most so many warps, with few enough registers that so many blocks share a multiprocessor.
#define TUNED_KERNEL(warps, blocks) extern "C" __global__ void __launch_bounds__(LANES * (warps), blocks)

// The shuffle tells the compiler that a warp's lanes agree on it.
int warp() { return __shfl_sync(ALL_LANES, threadIdx.x / LANES, 0); }
int quad() { return lane() / 4; }
int place() { return lane() % 4; }

template <class T>
T* shared(int offset = 0) { return reinterpret_cast<T*>(shared_memory() + offset); }

template <class T, class Combine>
T across_quad(T own, Combine combine) {
    own = combine(own, __shfl_xor_sync(ALL_LANES, own, 1));
    return combine(own, __shfl_xor_sync(ALL_LANES, own, 2));
}

// Every thread must call this, and each gets the result. It takes LANES words of shared memory from `offset`, which
// nothing may write again before another barrier. Combining with zero must change nothing.
template <class T, class Combine>
T across_block(T own, Combine combine, int offset) {
    own = across_warp(own, combine);
    if (lane() == 0) shared<T>(offset)[threadIdx.x / LANES] = own;
    __syncthreads();
    return across_warp(lane() < blockDim.x / LANES ? shared<T>(offset)[lane()] : T(0), combine);
}

// Whether this is the last of so many blocks to come here, and so may `load_fresh` what they wrote. The counter starts
// and ends at zero.
bool is_last_block(unsigned* counter, unsigned blocks) {
    __syncthreads();
    bool is_last = false;
    // Between barriers, one thread's fences order the whole block's accesses.
    if (threadIdx.x == 0) {
        __threadfence();
        is_last = atomicAdd(counter, 1u) == blocks - 1;
        if (is_last) *counter = 0;
        __threadfence();
    }
    return __syncthreads_or(is_last);
}

// As bits, magnitudes have their usual order, with NaN highest.
unsigned magnitude(float x) { return __float_as_uint(x) & 0x7fffffff; }

// A power of two that takes a magnitude to just below 2^top, and its inverse. Half precision has too little range to do
// without one.
struct Rescaling {
    float there, back;

    Rescaling(unsigned magnitude, int top) {
        int exponent = min(max(int(magnitude >> 23) - 126 - top, -126), 126);
        there = __uint_as_float((127 - exponent) << 23);
        back = __uint_as_float((127 + exponent) << 23);
    }
};
