// The matmul for F32 weights, in which nothing is rounded. A block takes ROWS rows of a weight for up to TOKENS rows of
// the input, and its warps share the columns. With experts, TOKENS is 1.

constexpr int ROWS = 4;

float add_products(float total, float4 a, float4 b) {
    return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, total))));
}

// Experts that have no data are absent.
TUNED_KERNEL(8, 1) matmul_floats(View result, View x, const float4* weights, View experts, Guard guard) {
    allow_next_kernel();
    wait_for_earlier_kernels();
    const int fours = x.width() / 4, rows = result.width(), blocks_across = parts_of(rows, ROWS);
    const int first_row = blockIdx.x % blocks_across * ROWS, first_token = blockIdx.x / blocks_across * TOKENS;
    const int tokens = min(TOKENS, int(x.rows()) - first_token);
    const float4* inputs = reinterpret_cast<const float4*>(x.row(first_token).first);
    if (experts.data) weights += Long(guard.pick(experts.integer(first_token))) * rows * fours;

    float sums[TOKENS][ROWS] = {};
#pragma unroll 2
    for (int four = threadIdx.x; four < fours; four += blockDim.x) {
        float4 own[ROWS];
#pragma unroll
        for (int row = 0; row < ROWS; row++) own[row] = weights[Long(min(first_row + row, rows - 1)) * fours + four];
#pragma unroll
        for (int token = 0; token < TOKENS; token++) {
            float4 input = inputs[min(token, tokens - 1) * (x.stride(1) / 4) + four];
#pragma unroll
            for (int row = 0; row < ROWS; row++) sums[token][row] = add_products(sums[token][row], own[row], input);
        }
    }
#pragma unroll
    for (int at = 0; at < TOKENS * ROWS; at++) {
        if (at / ROWS >= tokens) break;
        float total = across_warp(sums[at / ROWS][at % ROWS], sum);
        if (lane() == at) shared<float>()[threadIdx.x] = total;
    }
    __syncthreads();
    const int token = threadIdx.x / ROWS, row = first_row + threadIdx.x % ROWS;
    if (token >= tokens || row >= rows) return;
    float total = 0;
    for (int at = threadIdx.x; at < blockDim.x; at += LANES) total += shared<float>()[at];
    reinterpret_cast<float*>(result.data)[Long(first_token + token) * rows + row] = total;
}
