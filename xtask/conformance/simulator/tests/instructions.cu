// Kernels whose results show what each instruction means. They follow ptx.cu, and build for a real card too.

#define KERNEL extern "C" __global__ void

constexpr unsigned ALL = 0xffffffff;
// Rows of `a` and columns of `b` hold this many halves.
constexpr int DEPTH = 64, ROW_BYTES = 2 * DEPTH, ROW_PIECES = ROW_BYTES / 16;

int lane() { return threadIdx.x % 32; }
int warp() { return threadIdx.x / 32; }

// Starts to copy rows of 128 bytes to shared memory. A `swizzle` of 8 mixes each row's pieces, and 1 leaves them.
void stage(unsigned char* to, const uint4* from, int rows, int swizzle) {
    for (int piece = threadIdx.x; piece < rows * ROW_PIECES; piece += blockDim.x) {
        copy_async(to + 16 * (piece ^ piece / ROW_PIECES % swizzle), from + piece, true);
    }
    commit_copies();
}

// This warp's 16 rows of `a`, at 16 columns from `inner`.
uint4 fragment_of_a(const unsigned char* a, int inner) {
    return load_matrices(a + (16 * warp() + lane() % 16) * ROW_BYTES + 2 * inner + lane() / 16 * 16);
}

void store(float* product, int width, int octet, const float (&sums)[4]) {
    for (int at = 0; at < 4; at++) {
        product[(16 * warp() + lane() / 4 + at / 2 * 8) * width + 8 * octet + lane() % 4 * 2 + at % 2] = sums[at];
    }
}

// The 64×64 product of `a` and `b`. With BY_ROWS, `b` is given row by row, and otherwise column by column.
template <bool BY_ROWS>
void multiply_by_warps(const uint4* a, const uint4* b, float* product) {
    unsigned char *staged_a = shared_memory(), *staged_b = staged_a + 64 * ROW_BYTES;
    stage(staged_a, a, 64, 1), stage(staged_b, b, 64, 1);
    wait_for_copies<0>();
    __syncthreads();
    for (int octet = 0; octet < 8; octet++) {
        float sums[4] = {};
        for (int inner = 0; inner < DEPTH; inner += 32) {
            uint4 words = BY_ROWS ? load_matrices_transposed(staged_b + (inner + lane()) * ROW_BYTES + 16 * octet)
                : load_matrices(staged_b + (8 * octet + lane() % 8) * ROW_BYTES + 2 * inner + lane() / 8 * 16);
            mma(sums, fragment_of_a(staged_a, inner), words.x, words.y);
            mma(sums, fragment_of_a(staged_a, inner + 16), words.z, words.w);
        }
        store(product, 64, octet, sums);
    }
}

KERNEL by_columns(const uint4* a, const uint4* b, float* product) { multiply_by_warps<false>(a, b, product); }
KERNEL by_rows(const uint4* a, const uint4* b, float* product) { multiply_by_warps<true>(a, b, product); }

// The product of 16×16 `a` and 8 columns of `b`, with fragments read as the PTX manual lays them out.
KERNEL without_ldmatrix(const unsigned* a, const unsigned* b, float* product) {
    int first = lane() / 4 * 8 + lane() % 4;
    float sums[4] = {};
    mma(sums, {a[first], a[first + 64], a[first + 4], a[first + 68]}, b[first], b[first + 4]);
    store(product, 8, 0, sums);
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// The product of 64×64 `a` and some columns of `b`.
template <int OCTETS>
void multiply_by_warpgroup(const uint4* a, const uint4* b, float* product) {
    unsigned char *staged_a = shared_memory(), *staged_b = staged_a + 64 * ROW_BYTES;
    stage(staged_a, a, 64, 1), stage(staged_b, b, 8 * OCTETS, 8);
    wait_for_copies<0>();
    publish_to_tensor_cores();
    __syncthreads();
    float sums[OCTETS][4] = {};
    uint4 fragments[DEPTH / 16];
#pragma unroll
    for (int step = 0; step < DEPTH / 16; step++) fragments[step] = fragment_of_a(staged_a, 16 * step);
    warpgroup_begin();
#pragma unroll
    for (int step = 0; step < DEPTH / 16; step++) warpgroup_mma(sums, fragments[step], staged_b + 32 * step);
    warpgroup_commit();
    warpgroup_wait<0>();
#pragma unroll
    for (int octet = 0; octet < OCTETS; octet++) {
        for (float& sum : sums[octet]) pin(sum);
        store(product, 8 * OCTETS, octet, sums[octet]);
    }
}

#define BY_WARPGROUP(OCTETS) \
    KERNEL __launch_bounds__((4) * 32, 1) by_warpgroup_##OCTETS(const uint4* a, const uint4* b, float* product) { \
        multiply_by_warpgroup<OCTETS>(a, b, product); \
    }
BY_WARPGROUP(4)
BY_WARPGROUP(8)
BY_WARPGROUP(16)
#ifdef SIMULATED
BY_WARPGROUP(32)
#endif

#endif

// Each thread has three words, and gives three results.
KERNEL arithmetic(const unsigned* operands, unsigned* results) {
    int at = 3 * (blockIdx.x * blockDim.x + threadIdx.x);
    unsigned first = operands[at], second = operands[at + 1], third = operands[at + 2];
    results[at] = on_line(first, second);
    results[at + 1] = to_halves(high_half(first), __uint_as_float(third));
    results[at + 2] = pick_bytes(first, second, third & 0x7777);
}

// Each thread has a word, and gives a row of results.
KERNEL exchanges(const unsigned* words, unsigned* results) {
    unsigned own = words[threadIdx.x];
    unsigned row[] = {
        __shfl_sync(ALL, own, 5),
        unsigned(__shfl_xor_sync(ALL, static_cast<unsigned long long>(own) << 32, 9) >> 32),
        __shfl_up_sync(ALL, own, 3),
        __ballot_sync(ALL, own & 2),
        warp_max(own),
        __any_sync(ALL, threadIdx.x == 40) != 0,
        __syncthreads_or(threadIdx.x == 40) != 0,
        __syncthreads_or(0) != 0,
    };
    for (int at = 0; at < 8; at++) results[8 * threadIdx.x + at] = row[at];
}
