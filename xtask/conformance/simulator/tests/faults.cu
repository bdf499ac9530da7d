// Each kernel has a fault if `is_planted`, and is correct otherwise. Each runs as two blocks of 128 threads, with
// 4096 bytes of shared memory and 1001 words.

#define FAULTY(name) extern "C" __global__ void name(unsigned* words, int is_planted)

constexpr unsigned ALL = 0xffffffff;

unsigned* cells() { return reinterpret_cast<unsigned*>(shared_memory()); }
void* own_piece() { return shared_memory() + 16 * threadIdx.x; }

FAULTY(read_after_write) {
    cells()[threadIdx.x] = 1;
    is_planted ? __syncwarp() : __syncthreads();
    words[threadIdx.x] = cells()[threadIdx.x ^ 32];
}

FAULTY(read_within_a_warp) {
    cells()[threadIdx.x] = 1;
    if (!is_planted) __syncwarp();
    words[threadIdx.x] = cells()[threadIdx.x ^ 1];
}

// The writer reads too, and in most orders is not the only or the last reader.
FAULTY(write_after_reads) {
    words[threadIdx.x] = cells()[0];
    is_planted ? __syncwarp() : __syncthreads();
    if (threadIdx.x == 0) cells()[0] = 1;
}

FAULTY(neighbouring_bytes) { shared_memory()[threadIdx.x >> is_planted] = 1; }

FAULTY(read_among_atomics) {
    atomicAdd(cells(), 1);
    if (!is_planted) __syncthreads();
    if (threadIdx.x == 0) words[0] = cells()[0];
}

FAULTY(write_after_ldmatrix) {
    words[threadIdx.x] = load_matrices(shared_memory() + threadIdx.x % 32 * 16).x;
    if (!is_planted) __syncthreads();
    if (threadIdx.x == 0) cells()[127] = 1;
}

// The compiler reads only one member, which is aligned for its own size.
FAULTY(misaligned_vector) { words[0] = reinterpret_cast<uint4*>(words + 4 + 2 * is_planted)->y; }
FAULTY(misaligned_half) { words[0] = *reinterpret_cast<unsigned short*>(shared_memory() + 2 + is_planted); }
FAULTY(misaligned_ldmatrix) { words[0] = load_matrices(shared_memory() + 8 * is_planted).x; }
FAULTY(misaligned_copy) { copy_async(own_piece(), words + is_planted, true), commit_copies(), wait_for_copies<0>(); }

FAULTY(beyond_shared) { words[0] = shared_memory()[4095 + is_planted]; }
FAULTY(beyond_global) { words[1000 + is_planted] = 1; }
FAULTY(division) { words[0] = words[1] / (1 - is_planted); }

FAULTY(later_group_of_copies) {
    copy_async(own_piece(), words + 512, true), commit_copies();
    copy_async(static_cast<char*>(own_piece()) + 2048, words + 512, true), commit_copies();
    wait_for_copies<1>();
    __syncthreads();
    words[threadIdx.x] = cells()[512 * is_planted];
    wait_for_copies<0>();
}

FAULTY(uncommitted_copy) {
    copy_async(own_piece(), nullptr, false);
    if (!is_planted) commit_copies();
    wait_for_copies<0>();
    words[threadIdx.x] = cells()[4 * threadIdx.x];
}

FAULTY(copy_of_another_warp) {
    copy_async(own_piece(), words + 512, true), commit_copies();
    if (!is_planted) wait_for_copies<0>();
    __syncthreads();
    wait_for_copies<0>();
    words[threadIdx.x] = cells()[4 * (threadIdx.x ^ 32)];
}

FAULTY(barrier_in_a_branch) {
    if (threadIdx.x >= 100) return;
    if (threadIdx.x < 32 || !is_planted) __syncthreads();
    __syncthreads();
}

FAULTY(barrier_against_shuffle) {
    if (threadIdx.x % 2 || !is_planted) words[threadIdx.x] = __shfl_sync(ALL, 1, 0);
    __syncthreads();
}

FAULTY(shuffle_after_return) {
    if (threadIdx.x >= 96 + is_planted) return;
    words[threadIdx.x] = __shfl_sync(ALL, 1, 0);
}

// The faults of a warpgroup's product. Each has its own number.
void multiply(int fault) {
    float sums[4][4] = {};
    for (int at = threadIdx.x; at < 1024; at += 128) cells()[at] = 0;
    if (fault != 1) publish_to_tensor_cores();
    __syncthreads();
    if (fault != 2) warpgroup_begin();
    if (fault != 3 || threadIdx.x >= 32) warpgroup_mma(sums, uint4{}, shared_memory());
    warpgroup_commit();
    fault == 4 ? warpgroup_wait<1>() : warpgroup_wait<0>();
}

FAULTY(unpublished) { multiply(is_planted); }
FAULTY(not_begun) { multiply(2 * is_planted); }
FAULTY(part_of_a_warpgroup) { multiply(3 * is_planted); }
FAULTY(product_in_flight) { multiply(4 * is_planted); }

FAULTY(operand_overwritten) {
    float sums[4][4] = {};
    warpgroup_begin(), warpgroup_mma(sums, uint4{}, shared_memory()), warpgroup_commit();
    if (!is_planted) warpgroup_wait<0>();
    __syncthreads();
    cells()[threadIdx.x] = 0;
    __syncthreads();
    warpgroup_wait<0>();
}

// These follow a kernel that writes `words`, with programmatic dependent launch.
FAULTY(early_write) {
    if (is_planted) words[0] = 1;
    wait_for_earlier_kernels();
    words[1] = 1;
}

FAULTY(early_read) {
    if (!is_planted) wait_for_earlier_kernels();
    cells()[threadIdx.x] = words[0];
    wait_for_earlier_kernels();
}

FAULTY(no_wait) {
    if (blockIdx.x == 0 && !is_planted) wait_for_earlier_kernels();
}
