// The matmul for up to eight tokens, which are the columns of an `mma`: so each gets the same bits as alone.
//
// A block takes PANELS panels. Its warps share out their tiles, and each has DEPTH tiles of each panel in flight. A
// warp rounds the inputs of its own tiles to halves, so that warps meet only to add up.

// A token's halves for DEPTH tiles, and then what undoes their rescaling. The length keeps two tokens in other banks.
constexpr int STAGED_TILE = 2 * TILE_COLUMNS, STAGED_TOKEN = DEPTH * STAGED_TILE + 64;

// A warp's shared memory for a token. Its sums take the place of its halves.
Byte* area_of(int warp, int token, int tokens) { return shared<Byte>((warp * tokens + token) * STAGED_TOKEN); }
float& back_of(Byte* area) { return *reinterpret_cast<float*>(area + DEPTH * STAGED_TILE); }

// Stages the inputs of tiles `first`, `first + stride` and so on. Lane `token` adds that token's squares to its own.
__forceinline__ void stage(
    const Matmul& matmul, const float* x, int tokens, int warp, int first, int stride, float& squares
) {
    auto column = [&](int depth) { return (first + depth * stride) * TILE_COLUMNS + 4 * lane(); };
#pragma unroll 1
    for (int token = 0; token < tokens; token++) {
        float4 inputs[DEPTH];
        float own_squares = 0;
        unsigned largest = 0;
#pragma unroll
        for (int depth = 0; depth < DEPTH; depth++) {
            float4 input = matmul.four(x + token * matmul.token_stride, column(depth));
            own_squares += squares_of(input);
            inputs[depth] = matmul.gained(input, column(depth));
            largest = max(largest, magnitude(inputs[depth]));
        }
        Rescaling rescaling(warp_max(largest), 15);
        Byte* area = area_of(warp, token, tokens);
        // The four slices take turns of eight halves, so that a quad reads neighbours.
        Byte* own = area + lane() % 8 / 2 * 64 + lane() / 8 * 16 + lane() % 2 * 8;
#pragma unroll
        for (int depth = 0; depth < DEPTH; depth++) {
            *reinterpret_cast<uint2*>(own + depth * STAGED_TILE) = to_halves(inputs[depth], rescaling.there);
        }
        if (lane() == 0) back_of(area) = rescaling.back;
        if (IS_NORMED) own_squares = across_warp(own_squares, sum);
        if (IS_NORMED && lane() == token) squares += own_squares;
    }
}

// Adds up the warps' sums in order, and writes the results.
__forceinline__ void finish(
    const Matmul& matmul, const Output& output, int first_row, int rows, int tokens, int first_token
) {
    for (int item = threadIdx.x; item < rows * tokens; item += blockDim.x) {
        int row = item % rows, token = item / rows;
        float total = 0, up = 0, squares = 0;
        for (int warp = 0; warp < blockDim.x / LANES; warp++) {
            Byte* area = area_of(warp, token, tokens);
            total += reinterpret_cast<float*>(area)[row];
            if (IS_GATED) up += reinterpret_cast<float*>(area)[PANEL_ROWS + row];
            if (IS_NORMED) squares += back_of(area);
        }
        float factor = matmul.norm_factor(squares);
        if (first_row + row >= output.rows) continue;
        output.result[Long(first_token + token) * output.rows + first_row + row] =
            IS_GATED ? GATE(total * factor) * (up * factor) : total * factor;
    }
}

template <Type TYPE>
__forceinline__ void multiply(const Matmul& matmul, const Output& output, int block) {
    const int warp = ::warp(), warps = blockDim.x / LANES, tiles = matmul.tiles();
    const int first_row = block * Panels<TYPE>::ROWS, first_token = HAS_EXPERTS ? blockIdx.y : 0;
    const int tokens = HAS_EXPERTS ? 1 : matmul.tokens;
    const float* x = matmul.x;
    if (HAS_EXPERTS) {
        wait_for_earlier_kernels();
        x += first_token / matmul.picks * matmul.token_stride + first_token % matmul.picks * matmul.pick_stride;
    }

    // The weights are on their way while the kernel before this one still runs.
    Panels<TYPE> panels(matmul, output, first_row, HAS_EXPERTS ? matmul.expert_of(first_token) : 0);
    Tile<TYPE> loaded[DEPTH][PANELS];
    auto load = [&](int depth, int index) {
#pragma unroll
        for (int panel = 0; panel < PANELS; panel++) {
            if (index < tiles) loaded[depth][panel].load(panels.of[panel], tiles, index);
        }
    };
#pragma unroll
    for (int depth = 0; depth < DEPTH; depth++) load(depth, warp + depth * warps);
    float2 factors[PANELS];
#pragma unroll
    for (int panel = 0; panel < PANELS; panel++) {
        factors[panel] = row_factors(panels.of[panel]);
        int rest = (tiles - DEPTH * warps) * Tile<TYPE>::BYTES;
        if (PREFETCHES && threadIdx.x == 0 && rest > 0) prefetch(panels.of[panel] + panels.bytes - rest, rest);
    }
    if (IS_NORMED && IS_ALIGNED && blockIdx.x == 0 && threadIdx.x == 0) prefetch(matmul.gains, 4 * matmul.columns);
    wait_for_earlier_kernels();

    // A lane's sums are for rows `quad()` and `quad() + 8`, and tokens `2 * place()` and the next.
    float sums[PANELS][4] = {}, addends[PANELS][4] = {}, squares = 0;
    auto token_of = [](int at) { return 2 * place() + at % 2; };
    if (IS_ADDED && warp == 0) {
#pragma unroll
        for (int at = 0; at < 4 * PANELS; at++) {
            int row = first_row + at / 2 * 8 + quad();
            if (token_of(at) < tokens && row < output.rows) {
                addends[at / 4][at % 4] = matmul.addend[token_of(at) * matmul.addend_stride + row];
            }
        }
    }
    for (int first = warp; first < tiles; first += DEPTH * warps) {
        stage(matmul, x, tokens, warp, first, warps, squares);
        __syncwarp();
        // Columns without a token repeat the last.
        const Byte* own = area_of(warp, min(quad(), tokens - 1), tokens) + 16 * place();
        float products[PANELS][4] = {};
#pragma unroll
        for (int depth = 0; depth < DEPTH; depth++) {
            if (first + depth * warps >= tiles) break;
#pragma unroll
            for (int step = 0; step < TILE_STEPS; step += 2) {
                uint4 inputs = *reinterpret_cast<const uint4*>(own + depth * STAGED_TILE + 32 * step);
#pragma unroll
                for (int panel = 0; panel < PANELS; panel++) {
                    mma(products[panel], loaded[depth][panel].operand(step), inputs.x, inputs.y);
                    mma(products[panel], loaded[depth][panel].operand(step + 1), inputs.z, inputs.w);
                }
            }
            load(depth, first + (DEPTH + depth) * warps);
        }
#pragma unroll
        for (int at = 0; at < 4 * PANELS; at++) {
            float back = back_of(area_of(warp, min(token_of(at), tokens - 1), tokens));
            sums[at / 4][at % 4] += products[at / 4][at % 4] * back;
        }
        __syncwarp();
    }

#pragma unroll
    for (int at = 0; at < 4 * PANELS; at++) {
        float factor = at % 4 < 2 ? factors[at / 4].x : factors[at / 4].y;
        float* own = reinterpret_cast<float*>(area_of(warp, token_of(at), tokens)) + at / 2 * 8 + quad();
        if (token_of(at) < tokens) *own = sums[at / 4][at % 4] * factor + addends[at / 4][at % 4];
    }
    if (IS_NORMED && lane() < tokens) back_of(area_of(warp, lane(), tokens)) = squares;
    __syncthreads();
    finish(matmul, output, first_row, Panels<TYPE>::ROWS, tokens, first_token);
}

TUNED_KERNEL(WARPS, BLOCKS) matmul_decode(const __grid_constant__ Matmul matmul) {
    allow_next_kernel();
    with_output(matmul, blockIdx.x, [&](auto chosen, const Output& output, int block) {
        multiply<decltype(chosen)::type>(matmul, output, block);
    });
}
