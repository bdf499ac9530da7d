// The kernels that measure a card's ceilings. NVRTC compiles them, with no headers.

// Reads `count` pieces of 16 bytes, which must be a multiple of 4 for each thread of the grid.
extern "C" __global__ void read_all(const uint4* __restrict__ pieces, unsigned long long count, unsigned* out) {
    const unsigned long long threads = (unsigned long long)gridDim.x * blockDim.x;
    unsigned sum = 0;
    for (unsigned long long at = blockIdx.x * blockDim.x + threadIdx.x; at < count; at += 4 * threads) {
        uint4 loaded[4];
#pragma unroll
        for (int i = 0; i < 4; i++) loaded[i] = pieces[at + i * threads];
#pragma unroll
        for (int i = 0; i < 4; i++) sum += loaded[i].x + loaded[i].y + loaded[i].z + loaded[i].w;
    }
    // The host fills the memory with even words, so this only keeps the loads from being dropped.
    if (sum == 1) *out = sum;
}

// Each warp multiplies 16 by DEPTH by 8 in f16, on 8 independent sums, `turns` times.
extern "C" __global__ void multiply(int turns, float* out) {
    // Pairs of halves near 1, which differ between lanes.
    const unsigned a = 0x3c00bc00 ^ (threadIdx.x * 0x01230045 & 0x03ff03ff), b = a ^ 0x81550000;
    float sums[8][4];
#pragma unroll
    for (int i = 0; i < 32; i++) sums[i / 4][i % 4] = i;
    for (int turn = 0; turn < turns; turn++) {
#pragma unroll
        for (int i = 0; i < 8; i++) {
            float* s = sums[i];
#if DEPTH == 16
            asm volatile(
                "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%5,%4}, {%5,%4}, {%0,%1,%2,%3};"
                : "+f"(s[0]), "+f"(s[1]), "+f"(s[2]), "+f"(s[3])
                : "r"(a), "r"(b));
#else
            asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%5}, {%0,%1,%2,%3};"
                         : "+f"(s[0]), "+f"(s[1]), "+f"(s[2]), "+f"(s[3])
                         : "r"(a), "r"(b));
#endif
        }
    }
    float total = 0;
#pragma unroll
    for (int i = 0; i < 32; i++) total += sums[i / 4][i % 4];
    out[blockIdx.x * blockDim.x + threadIdx.x] = total;
}
