// What comes before the matmul for many tokens: its input is rounded to halves, and its rows are sorted by expert.

// Some rows of the result that share an expert. Those with none come last.
struct Group {
    int expert, first, rows;
};

// A matmul's working memory, as `matmul.rs` lays it out.
struct Staged {
    // Each row is whole tiles, in which each step has its four columns of each slice where `mma` wants them.
    unsigned* halves;
    float* factors;
    int* order;
    Group* groups;
    float4* partial_sums;
    unsigned* counters;
};

#ifdef STAGES_INPUT

// A block takes a row. Experts that share their token's input share its row.
TUNED_KERNEL(32, 1) stage_input(const __grid_constant__ Matmul matmul, Staged staged) {
    allow_next_kernel();
    wait_for_earlier_kernels();
    int each = matmul.pick_stride ? matmul.picks : 1, len = matmul.tiles() * TILE_COLUMNS;
    const float* x = matmul.x + blockIdx.x / each * matmul.token_stride + blockIdx.x % each * matmul.pick_stride;
    float squares = 0;
    unsigned largest = 0;
#pragma unroll 4
    for (int column = 4 * threadIdx.x; column < len; column += 4 * blockDim.x) {
        float4 input = matmul.four(x, column);
        squares += squares_of(input);
        largest = max(largest, magnitude(matmul.gained(input, column)));
    }
    Rescaling rescaling(across_block(largest, [](unsigned a, unsigned b) { return max(a, b); }, 0), 15);
    if (IS_NORMED) squares = across_block(squares, sum, 4 * LANES);
    if (threadIdx.x == 0) staged.factors[blockIdx.x] = rescaling.back * matmul.norm_factor(squares);
    for (int column = 4 * threadIdx.x; column < len; column += 4 * blockDim.x) {
        uint2 halves = to_halves(matmul.gained(matmul.four(x, column), column), rescaling.there);
        unsigned* tile = staged.halves + (Long(blockIdx.x) * len + column / TILE_COLUMNS * TILE_COLUMNS) / 2;
        unsigned* own = tile + lane() % TILE_STEPS * 8 + lane() / TILE_STEPS;
        own[0] = halves.x, own[4] = halves.y;
    }
}

// One block lists each expert's rows, in `count` groups of at most `group_rows`. Their order changes no result.
TUNED_KERNEL(32, 1) sort_rows(const __grid_constant__ Matmul matmul, Staged staged, int group_rows, int count) {
    allow_next_kernel();
    wait_for_earlier_kernels();
    int experts = matmul.guard.limit, rows = matmul.tokens * matmul.picks;
    int *sizes = shared<int>(), *ends = sizes + experts;
    for (int expert = threadIdx.x; expert < experts; expert += blockDim.x) sizes[expert] = 0;
    for (int group = threadIdx.x; group < count; group += blockDim.x) staged.groups[group] = {};
    __syncthreads();
    for (int row = threadIdx.x; row < rows; row += blockDim.x) atomicAdd(sizes + matmul.expert_of(row), 1);
    __syncthreads();
    for (int expert = threadIdx.x; expert < experts; expert += blockDim.x) {
        int first = 0, group = 0;
        for (int earlier = 0; earlier < expert; earlier++) {
            first += sizes[earlier];
            group += (sizes[earlier] + group_rows - 1) >> (__ffs(group_rows) - 1);
        }
        ends[expert] = first;
        for (int done = 0; done < sizes[expert]; done += group_rows) {
            staged.groups[group++] = {expert, first + done, min(group_rows, sizes[expert] - done)};
        }
    }
    __syncthreads();
    for (int row = threadIdx.x; row < rows; row += blockDim.x) {
        staged.order[atomicAdd(ends + matmul.expert_of(row), 1)] = row;
    }
}

#endif
