// The instructions that C++ cannot say, each behind a function. The simulator has its own of all these.
//
// Fragment layouts are those of the PTX manual. In them, a lane is in quad `lane / 4`, at place `lane % 4`.

#ifndef SIMULATED

// All of a block's shared memory. It starts on a multiple of 1024.
unsigned char* shared_memory() {
    extern __shared__ __align__(1024) unsigned char bytes[];
    return bytes;
}

unsigned shared_address(const void* pointer) { return unsigned(__cvta_generic_to_shared(pointer)); }

// Programmatic dependent launch: the next kernel may start once every block has allowed it. Until it has waited, a
// kernel may read only what no kernel writes, and may write no global memory. Some block of each must wait.
void allow_next_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Two numbers of half precision in a word, each the nearest with ties to even.
unsigned to_halves(float low, float high) {
    unsigned pair;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
#else
    asm("{.reg .f16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h};}"
        : "=r"(pair) : "f"(low), "f"(high));
#endif
    return pair;
}

float low_half(unsigned pair) {
    float value;
    asm("{.reg .f16 l, h; mov.b32 {l, h}, %1; cvt.f32.f16 %0, l;}" : "=f"(value) : "r"(pair));
    return value;
}

float high_half(unsigned pair) {
    float value;
    asm("{.reg .f16 l, h; mov.b32 {l, h}, %1; cvt.f32.f16 %0, h;}" : "=f"(value) : "r"(pair));
    return value;
}

// Each half of `pair` times the low half of `line`, plus the high half of `line`. It rounds once, and keeps subnormals.
unsigned on_line(unsigned pair, unsigned line) {
    unsigned result;
    asm("{.reg .f16 l, h; .reg .b32 slope, base; mov.b32 {l, h}, %2; mov.b32 slope, {l, l}; mov.b32 base, {h, h};"
        "fma.rn.f16x2 %0, %1, slope, base;}" : "=r"(result) : "r"(pair), "r"(line));
    return result;
}

// Byte i of the result is the byte of `high:low` that nibble i of `picks` names. Those nibbles must be below 8.
unsigned pick_bytes(unsigned low, unsigned high, unsigned picks) {
    unsigned result;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(picks));
    return result;
}

float quick_exp2(float x) {
    float result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
}

// Every lane must call this, and each gets the result.
unsigned warp_max(unsigned own) {
#if __CUDA_ARCH__ >= 800
    return __reduce_max_sync(0xffffffff, own);
#else
    for (int distance = 16; distance > 0; distance /= 2) own = max(own, __shfl_xor_sync(0xffffffff, own, distance));
    return own;
#endif
}

// For global memory that no kernel writes and that is read once, so that it stays out of the first-level cache.
uint4 load_once(const uint4* from) {
    uint4 words;
    asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w) : "l"(from));
    return words;
}

// For global memory that another block of this launch has written.
float4 load_fresh(const float4* from) {
    float4 four;
    asm volatile("ld.global.cg.v4.f32 {%0, %1, %2, %3}, [%4];"
                 : "=f"(four.x), "=f"(four.y), "=f"(four.z), "=f"(four.w) : "l"(from) : "memory");
    return four;
}

// Asks for global memory to be brought to the second-level cache. Both arguments are multiples of 16.
void prefetch([[maybe_unused]] const void* from, [[maybe_unused]] unsigned bytes) {
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" :: "l"(from), "r"(bytes));
#endif
}

// Starts to copy 16 aligned bytes from global to shared memory. Unless `is_read`, they are zeros and `from` is unread.
void copy_async(void* to, const void* from, bool is_read) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :: "r"(shared_address(to)), "l"(from), "r"(is_read ? 16 : 0) : "memory");
#else
    *static_cast<uint4*>(to) = is_read ? *static_cast<const uint4*>(from) : uint4{};
#endif
}

// Closes a group of this thread's copies.
void commit_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all of this thread's groups but the last PENDING. Other threads see them after a barrier.
template <int PENDING>
void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" :: "n"(PENDING) : "memory");
#endif
}

// ldmatrix: four 8×8 matrices of halves in shared memory. Lane 8m + r gives the address of row r of matrix m.
uint4 load_matrices(const void* row) {
    uint4 words;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w) : "r"(shared_address(row)) : "memory");
    return words;
}

uint4 load_matrices_transposed(const void* row) {
    uint4 words;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w) : "r"(shared_address(row)) : "memory");
    return words;
}

// mma.m16n8k16: adds to the 16×8 `sums` the product of `a`, 16×16 halves, and `b`, 16×8 halves.
void mma(float (&sums)[4], uint4 a, unsigned b_low, unsigned b_high) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9},"
        "{%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b_low), "r"(b_high));
#else
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%8}, {%0, %1, %2, %3};"
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%6, %7}, {%9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b_low), "r"(b_high));
#endif
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// A thread calls this between its writes to shared memory and the barrier after which `warpgroup_mma` reads them.
void publish_to_tensor_cores() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// A batch of `warpgroup_mma` lies between these two.
void warpgroup_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
void warpgroup_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits for all batches but the last PENDING. Until then, their operands are being read and their sums written.
template <int PENDING>
void warpgroup_wait() { asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(PENDING) : "memory"); }

// Keeps the compiler from moving a use of a sum across this point.
void pin(float& sum) { asm volatile("" : "+f"(sum) :: "memory"); }

#define SUMS_1(at) "+f"(sums[at][0]), "+f"(sums[at][1]), "+f"(sums[at][2]), "+f"(sums[at][3])
#define SUMS_4(at) SUMS_1(at), SUMS_1(at + 1), SUMS_1(at + 2), SUMS_1(at + 3)
#define FIRST_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define FIRST_32 FIRST_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define FIRST_64 FIRST_32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
                          ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define WGMMA(n, registers, operands, ...) \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.f16.f16 {" registers "}, " operands ", 1, 1, 1, 0;" \
                 : __VA_ARGS__ : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(descriptor))

// wgmma.m64nNk16: as `mma` for each of GROUPS groups of 8 columns, by four warps at once, each with its own `a`.
//
// Each column of b is a 128-byte row of shared memory, from a multiple of 1024. Piece p of 16 bytes in row r lies at
// piece `p ^ r % 8`. `b` is the first row's address plus 0, 32, 64 or 96, which picks 16 of a row's 64 halves.
template <int GROUPS>
void warpgroup_mma(float (&sums)[GROUPS][4], uint4 a, const void* b) {
    constexpr unsigned long long SWIZZLED = 1ull << 62, OCTET_STRIDE = (1024ull >> 4) << 32, UNUSED_STRIDE = 1 << 16;
    unsigned long long descriptor = SWIZZLED | OCTET_STRIDE | UNUSED_STRIDE | shared_address(b) >> 4;
    if constexpr (GROUPS == 4) {
        WGMMA(32, FIRST_16, "{%16, %17, %18, %19}, %20", SUMS_4(0));
    } else if constexpr (GROUPS == 8) {
        WGMMA(64, FIRST_32, "{%32, %33, %34, %35}, %36", SUMS_4(0), SUMS_4(4));
    } else {
        static_assert(GROUPS == 16);
        WGMMA(128, FIRST_64, "{%64, %65, %66, %67}, %68", SUMS_4(0), SUMS_4(4), SUMS_4(8), SUMS_4(12));
    }
}

#endif
#endif
