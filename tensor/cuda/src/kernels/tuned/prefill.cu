// The matmul for many tokens. A block takes OCTETS groups of 8 tokens, and each of its WARPS takes PANELS panels.
//
// Weights go from global memory to registers, where they are widened. Staged inputs go through STAGES buffers in shared
// memory. The grid is tokens, rows, and then shares of the tiles, whose sums the last block to end adds up in order.

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool USES_WARPGROUPS = true;
#else
constexpr bool USES_WARPGROUPS = false;
#endif

constexpr int TOKENS = 8 * OCTETS, THREADS = LANES * WARPS;
// A buffer is two halves of a tile, each with a swizzled row of 128 bytes for each token.
constexpr int HALF_BYTES = TOKENS * 128, BUFFER_BYTES = 2 * HALF_BYTES;
// A warpgroup may still be reading the buffer before the present one.
constexpr int LEAD = STAGES - 1 - USES_WARPGROUPS;
constexpr int PREFETCH_LEAD = 4;

using Sums = float[PANELS][OCTETS][4];

// The rows of the result that a block makes.
struct Batch {
    const Matmul& matmul;
    const Staged& staged;
    Group group;

    int result_row(int token) const { return HAS_EXPERTS ? staged.order[group.first + token] : group.first + token; }
    int staged_row(int row) const { return HAS_EXPERTS && !matmul.pick_stride ? row / matmul.picks : row; }
};

// A thread's part in copying inputs: one piece of 16 bytes for each of several tokens.
struct Copier {
    static constexpr int STRIDE = THREADS / 16, COPIES = TOKENS / STRIDE;

    const Batch& batch;
    // In pieces. Only experts have rows that are not evenly spaced.
    unsigned starts[HAS_EXPERTS ? COPIES : 1];

    Copier(const Batch& batch) : batch(batch) {
#pragma unroll
        for (int copy = 0; copy < (HAS_EXPERTS ? COPIES : 1); copy++) {
            int row = batch.staged_row(batch.result_row(min(token_of(copy), batch.group.rows - 1)));
            starts[copy] = row * batch.matmul.tiles() * 16 + threadIdx.x % 16;
        }
    }

    static int token_of(int copy) { return threadIdx.x / 16 + copy * STRIDE; }

    __forceinline__ void start(int buffer, int index) const {
        int piece = threadIdx.x % 16, swizzled = (piece ^ token_of(0)) % 8;
        Byte* to = shared<Byte>(buffer * BUFFER_BYTES + piece / 8 * HALF_BYTES + token_of(0) * 128 + swizzled * 16);
        const uint4* tile = reinterpret_cast<const uint4*>(batch.staged.halves) + 16 * index;
#pragma unroll
        for (int copy = 0; copy < COPIES; copy++) {
            unsigned start = starts[HAS_EXPERTS * copy] + !HAS_EXPERTS * copy * STRIDE * 16 * batch.matmul.tiles();
            copy_async(to + copy * STRIDE * 128, tile + start, token_of(copy) < batch.group.rows);
        }
    }
};

// Two steps, from `step`.
template <Type TYPE>
__forceinline__ void multiply_steps(Sums& sums, const uint4 (&operands)[PANELS][2], const Byte* buffer, int step) {
    const Byte* half = buffer + step / 4 * HALF_BYTES;
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    warpgroup_begin();
#pragma unroll
    for (int at = 0; at < 2 * PANELS; at++) {
        warpgroup_mma(sums[at % PANELS], operands[at % PANELS][at / PANELS], half + (step % 4 + at / PANELS) * 32);
    }
    warpgroup_commit();
    // Halves need no widening, so they are multiplied in the registers that the next tile is loaded to. The compiler
    // does not keep that load from overtaking a batch in flight.
    constexpr int PENDING = Format<TYPE>::BITS == 16 ? 0 : 1;
    warpgroup_wait<PENDING>();
#else
    const Byte* own = half + lane() % 8 * 128 + ((step % 4 * 2 + lane() / 8) ^ lane() % 8) * 16;
#pragma unroll
    for (int octet = 0; octet < OCTETS; octet++) {
        uint4 inputs = load_matrices(own + octet * 1024);
#pragma unroll
        for (int panel = 0; panel < PANELS; panel++) {
            mma(sums[panel][octet], operands[panel][0], inputs.x, inputs.y);
            mma(sums[panel][octet], operands[panel][1], inputs.z, inputs.w);
        }
    }
#endif
}

__forceinline__ void settle([[maybe_unused]] Sums& sums) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    warpgroup_wait<0>();
#pragma unroll
    for (int at = 0; at < PANELS * OCTETS * 4; at++) pin(sums[at / 4 / OCTETS][at / 4 % OCTETS][at % 4]);
#endif
}

// Whether this block is left with the sums of all the shares.
__forceinline__ bool join_shares(Sums& sums, const Staged& staged) {
    constexpr int FOURS = PANELS * OCTETS;
    int block = blockIdx.y * gridDim.x + blockIdx.x;
    auto share = [&](int index) {
        return staged.partial_sums + (block * gridDim.z + index) * FOURS * THREADS + threadIdx.x;
    };
#pragma unroll
    for (int at = 0; at < FOURS; at++) {
        float* four = sums[at / OCTETS][at % OCTETS];
        share(blockIdx.z)[at * THREADS] = {four[0], four[1], four[2], four[3]};
        four[0] = four[1] = four[2] = four[3] = 0;
    }
    if (!is_last_block(staged.counters + block, gridDim.z)) return false;
    constexpr int AT_ONCE = FOURS < 16 ? 16 / FOURS : 1;
#pragma unroll AT_ONCE
    for (int index = 0; index < gridDim.z; index++) {
#pragma unroll
        for (int at = 0; at < FOURS; at++) {
            float4 found = load_fresh(share(index) + at * THREADS);
            float* four = sums[at / OCTETS][at % OCTETS];
            four[0] += found.x, four[1] += found.y, four[2] += found.z, four[3] += found.w;
        }
    }
    return true;
}

// A lane has results in columns `first_row + quad()` and each eighth after it, for two tokens of each eight.
__forceinline__ void finish(
    const Sums& sums, const float2 (&factors)[PANELS], const Batch& batch, const Output& output, int first_row
) {
    constexpr int RESULTS = IS_GATED ? 2 : 2 * PANELS, AT_ONCE = 8;
    const Matmul& matmul = batch.matmul;
    const int column = first_row + quad(), columns = output.rows - column;
    // Loads cannot pass stores, so those of several tokens come first.
#pragma unroll
    for (int first = 0; first < 2 * OCTETS; first += AT_ONCE) {
        int rows[AT_ONCE];
        float token_factors[AT_ONCE], addends[AT_ONCE][RESULTS] = {};
        auto token_of = [&](int at) { return (first + at) / 2 * 8 + 2 * place() + at % 2; };
#pragma unroll
        for (int at = 0; at < AT_ONCE; at++) {
            rows[at] = batch.result_row(min(token_of(at), batch.group.rows - 1));
            token_factors[at] = batch.staged.factors[batch.staged_row(rows[at])];
#pragma unroll
            for (int result = 0; result < RESULTS && IS_ADDED; result++) {
                const float* from = matmul.addend + rows[at] * matmul.addend_stride + column;
                addends[at][result] = 8 * result < columns ? from[8 * result] : 0;
            }
        }
#pragma unroll
        for (int at = 0; at < AT_ONCE; at++) {
            auto product = [&](int panel, int half) {
                float factor = half ? factors[panel].y : factors[panel].x;
                return sums[panel][(first + at) / 2][2 * half + at % 2] * factor * token_factors[at];
            };
            float* to = output.result + Long(rows[at]) * output.rows + column;
            const int room = token_of(at) < batch.group.rows ? columns : 0;
#pragma unroll
            for (int result = 0; result < RESULTS; result++) {
                float total = IS_GATED ? GATE(product(0, result)) * product(PANELS - 1, result)
                                       : product(result / 2, result % 2) + addends[at][result];
                if (8 * result < room) to[8 * result] = total;
            }
        }
    }
}

template <Type TYPE>
__forceinline__ void multiply(const Matmul& matmul, const Staged& staged, const Output& output, int block) {
    Group group = {0, int(blockIdx.x) * TOKENS, min(TOKENS, matmul.tokens - int(blockIdx.x) * TOKENS)};
    if (HAS_EXPERTS) {
        wait_for_earlier_kernels();
        group = staged.groups[blockIdx.x];
        if (group.rows == 0) return;
    }
    const int tiles = matmul.tiles(), first_row = (block * WARPS + warp()) * Panels<TYPE>::ROWS;
    const int first = tiles * blockIdx.z / gridDim.z, end = tiles * (blockIdx.z + 1) / gridDim.z;
    Panels<TYPE> panels(matmul, output, first_row, group.expert);
    Tile<TYPE> next[PANELS];
    auto load = [&](int index, int prefetched) {
#pragma unroll
        for (int panel = 0; panel < PANELS; panel++) {
            next[panel].load(panels.of[panel], tiles, index);
            const Byte* ahead = panels.of[panel] + panels.bytes - (tiles - prefetched) * Tile<TYPE>::BYTES;
            int count = min(index + PREFETCH_LEAD + 1, end) - prefetched;
            if (PREFETCHES && lane() == 0 && count > 0) prefetch(ahead, count * Tile<TYPE>::BYTES);
        }
    };
    load(first, first + 1);
    wait_for_earlier_kernels();

    const Batch batch = {matmul, staged, group};
    const Copier copier(batch);
    auto copy = [&](int index) {
        if (index < end) copier.start((index - first) % STAGES, index);
        commit_copies();
    };
    for (int lead = 0; lead < LEAD; lead++) copy(first + lead);
    Sums sums = {};
    settle(sums);
#pragma unroll 1
    for (int index = first; index < end; index++) {
        Tile<TYPE> present[PANELS];
#pragma unroll
        for (int panel = 0; panel < PANELS; panel++) present[panel] = next[panel];
        wait_for_copies<LEAD - 1>();
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
        publish_to_tensor_cores();
#endif
        __syncthreads();
#pragma unroll
        for (int step = 0; step < TILE_STEPS; step += 2) {
            uint4 operands[PANELS][2];
#pragma unroll
            for (int at = 0; at < 2 * PANELS; at++) operands[at / 2][at % 2] = present[at / 2].operand(step + at % 2);
            multiply_steps<TYPE>(sums, operands, shared<Byte>((index - first) % STAGES * BUFFER_BYTES), step);
            // By now the tensor cores have work.
            if (step == 0 && index + 1 < end) load(index + 1, index + 1 + PREFETCH_LEAD);
            if (step == 2) copy(index + LEAD);
        }
    }
    float2 factors[PANELS];
#pragma unroll
    for (int panel = 0; panel < PANELS; panel++) factors[panel] = row_factors(panels.of[panel]);
    settle(sums);
    if (HAS_EXPERTS || gridDim.z == 1 || join_shares(sums, staged)) finish(sums, factors, batch, output, first_row);
}

TUNED_KERNEL(WARPS, BLOCKS) matmul_prefill(
    const __grid_constant__ Matmul matmul, const __grid_constant__ Staged staged
) {
    allow_next_kernel();
    with_output(matmul, blockIdx.y, [&](auto chosen, const Output& output, int block) {
        multiply<decltype(chosen)::type>(matmul, staged, output, block);
    });
}
