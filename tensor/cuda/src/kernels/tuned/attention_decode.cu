// Attention for tokens that each have their own keys to read. A block takes up to eight heads that share them.
//
// Warps take turns of 16 positions, from global memory straight to registers. A long span is shared among blocks, in a
// way that depends on that span alone. The grid is heads and columns, tokens, and then those shares.

constexpr int TURN = 16, BLOCK_HEADS = GROUP < 8 ? GROUP : 8, HEAD_PARTS = parts_of(GROUP, 8);
constexpr int KEY_LOADS = parts_of(KEY_DIM, 32), VALUE_LOADS = parts_of(VALUE_PART, 64);
// A head's partial result, in fours: its peak and total, and then its mix of values.
constexpr int HEAD_FOURS = 1 + VALUE_PART / 4, PARTIAL_FOURS = BLOCK_HEADS * HEAD_FOURS;

// Four columns of a head's result, joined from partial results.
struct Joined {
    float peak = NO_PEAK, total = 0;
    float4 mix = {};

    void add(float4 softmax, float4 more) {
        float both = fmaxf(peak, softmax.x), own = quick_exp2(peak - both), other = quick_exp2(softmax.x - both);
        peak = both, total = total * own + softmax.y * other;
        mix = {mix.x * own + more.x * other, mix.y * own + more.y * other,
               mix.z * own + more.z * other, mix.w * own + more.w * other};
    }
};

// Takes turns `first`, `first + stride` and so on, and leaves the warp's partial result in shared memory.
__forceinline__ void attend(
    const Attention& attention, Span span, int kv_head, int first_head, int first_column, int first, int stride
) {
    auto row_at = [&](int turn) {
        return turn * TURN < span.end ? attention.row_of(span.sequence, kv_head, turn * TURN) : 0;
    };
    Long row = row_at(first);
    if (KEY_TYPE == F16 && VALUE_TYPE == F16 && lane() == 0 && first * TURN < span.end) {
        prefetch(attention.keys + 2 * row * KEY_DIM, 2 * TURN * KEY_DIM);
        prefetch(attention.values + 2 * row * VALUE_STRIDE, 2 * TURN * VALUE_STRIDE);
    }
    wait_for_earlier_kernels();

    // Any order of columns gives the same product, so a lane takes eight neighbours of each 32.
    uint4 queries[KEY_LOADS];
    const float* query = attention.query(blockIdx.y, kv_head * GROUP + min(first_head + quad(), GROUP - 1));
#pragma unroll
    for (int load = 0; load < KEY_LOADS; load++) {
        auto from = reinterpret_cast<const float4*>(query + 32 * load + 8 * place());
        bool is_column = 32 * load + 8 * place() < KEY_DIM;
        float4 a = is_column ? from[0] : float4{}, b = is_column ? from[1] : float4{};
        queries[load] = {to_halves(a.x, a.y), to_halves(a.z, a.w), to_halves(b.x, b.y), to_halves(b.z, b.w)};
    }
    Softmax softmax;
    // Transposed: a lane has columns `8 * quad()` and on of each 64, for heads `2 * place()` and the next.
    float mix[VALUE_LOADS][4][4] = {};
    for (int turn = first; turn * TURN < span.end; turn += stride) {
        auto scored = [&](int at) { return at / 2 * 8 + 2 * place() + at % 2; };
        uint4 keys[2][KEY_LOADS], values[VALUE_LOADS][4];
#pragma unroll
        for (int at = 0; at < 2 * KEY_LOADS; at++) {
            int slot = at % 2 * 8 + quad(), column = at / 2 * 32 + 8 * place();
            bool is_read = span.has(turn * TURN + slot) && column < KEY_DIM;
            Long position = (row + slot) * KEY_DIM + column;
            keys[at % 2][at / 2] = is_read ? eight_halves<KEY_TYPE>(attention.keys, position) : uint4{};
        }
#pragma unroll
        for (int at = 0; at < 4 * VALUE_LOADS; at++) {
            int slot = scored(at % 4), column = first_column + at / 4 * 64 + 8 * quad();
            bool is_read = span.has(turn * TURN + slot) && column < VALUE_DIM;
            Long position = (row + slot) * VALUE_STRIDE + column;
            values[at / 4][at % 4] = is_read ? eight_halves<VALUE_TYPE>(attention.values, position) : uint4{};
        }
        row = row_at(turn + stride);

        float products[2][4] = {}, shares[4];
#pragma unroll
        for (int at = 0; at < 2 * KEY_LOADS; at++) {
            uint4 q = queries[at / 2], k = keys[at % 2][at / 2];
            mma(products[at % 2], {q.x, 0, q.y, 0}, k.x, k.y);
            mma(products[at % 2], {q.z, 0, q.w, 0}, k.z, k.w);
        }
#pragma unroll
        for (int at = 0; at < 4; at++) {
            shares[at] = span.has(turn * TURN + scored(at)) ? attention.score(products[at / 2][at % 2]) : -infinity();
        }
        float fading = softmax.take(shares);
        float fadings[] = {__shfl_sync(ALL_LANES, fading, 8 * place()),
                           __shfl_sync(ALL_LANES, fading, 8 * place() + 4)};
        unsigned low = to_halves(shares[0], shares[1]), high = to_halves(shares[2], shares[3]);
#pragma unroll
        for (int at = 0; at < 4 * VALUE_LOADS; at++) {
            auto word = [&](int slot) {
                uint4 eight = values[at / 4][slot];
                return at % 4 == 0 ? eight.x : at % 4 == 1 ? eight.y : at % 4 == 2 ? eight.z : eight.w;
            };
            float (&sums)[4] = mix[at / 4][at % 4];
            sums[0] *= fadings[0], sums[1] *= fadings[1], sums[2] *= fadings[0], sums[3] *= fadings[1];
            uint4 transposed = {pick_bytes(word(0), word(1), 0x5410), pick_bytes(word(0), word(1), 0x7632),
                                pick_bytes(word(2), word(3), 0x5410), pick_bytes(word(2), word(3), 0x7632)};
            mma(sums, transposed, low, high);
        }
    }

    float4* partial = shared<float4>() + threadIdx.x / LANES * PARTIAL_FOURS;
    float total = across_quad(softmax.total, sum);
    if (place() == 0 && quad() < BLOCK_HEADS) partial[quad() * HEAD_FOURS] = {softmax.peak, total, 0, 0};
#pragma unroll
    for (int at = 0; at < 4 * VALUE_LOADS; at++) {
        int odd = at % 2, head = 2 * place() + odd, four = at / 4 * 16 + 2 * quad() + at / 2 % 2;
        const float *a = mix[at / 4][at & 2], *b = mix[at / 4][(at & 2) + 1];
        if (head >= BLOCK_HEADS || 4 * four >= VALUE_PART) continue;
        partial[head * HEAD_FOURS + 1 + four] = {a[odd], a[2 + odd], b[odd], b[2 + odd]};
    }
}

TUNED_KERNEL(WARPS, 1) attention_decode(const __grid_constant__ Attention attention) {
    allow_next_kernel();
    // No kernel writes spans or page tables.
    const Span span = attention.spans[blockIdx.y];
    const int first_turn = span.start / TURN, turns = parts_of(span.end, TURN) - first_turn;
    const int shares = min(int(gridDim.z), parts_of(turns, WARPS * LEAST_TURNS));
    if (blockIdx.z >= shares) return;
    const int kv_head = blockIdx.x % KV_HEADS, first_head = blockIdx.x / KV_HEADS % HEAD_PARTS * 8;
    const int first_column = blockIdx.x / KV_HEADS / HEAD_PARTS * VALUE_PART;
    const int own_turn = first_turn + blockIdx.z * WARPS + warp();
    attend(attention, span, kv_head, first_head, first_column, own_turn, shares * WARPS);
    __syncthreads();

    const int block = blockIdx.y * gridDim.x + blockIdx.x;
    float4* partials = attention.partials + block * gridDim.z * PARTIAL_FOURS;
    auto for_each_four = [](auto use) {
        for (int item = threadIdx.x; item < BLOCK_HEADS * VALUE_PART / 4; item += LANES * WARPS) {
            use(item / (VALUE_PART / 4), item % (VALUE_PART / 4));
        }
    };
    auto write = [&](int own_head, int four, Joined joined) {
        int head = kv_head * GROUP + first_head + own_head, column = first_column + 4 * four;
        if (first_head + own_head >= GROUP || column >= VALUE_DIM) return;
        float factor = attention.normaliser(head, joined.peak, joined.total);
        *reinterpret_cast<float4*>(attention.result + (Long(blockIdx.y) * HEADS + head) * VALUE_DIM + column) =
            {joined.mix.x * factor, joined.mix.y * factor, joined.mix.z * factor, joined.mix.w * factor};
    };
    for_each_four([&](int head, int four) {
        Joined joined;
#pragma unroll
        for (int warp = 0; warp < WARPS; warp++) {
            const float4* partial = shared<float4>() + warp * PARTIAL_FOURS + head * HEAD_FOURS;
            joined.add(partial[0], partial[1 + four]);
        }
        if (shares == 1) return write(head, four, joined);
        float4* partial = partials + blockIdx.z * PARTIAL_FOURS + head * HEAD_FOURS;
        partial[1 + four] = joined.mix;
        if (four == 0) partial[0] = {joined.peak, joined.total, 0, 0};
    });
    if (shares == 1 || !is_last_block(attention.counters + block, shares)) return;
    for_each_four([&](int head, int four) {
        constexpr int AT_ONCE = 8;
        Joined joined;
        for (int first = 0; first < shares; first += AT_ONCE) {
            float4 softmaxes[AT_ONCE], mixes[AT_ONCE];
#pragma unroll
            for (int at = 0; at < AT_ONCE; at++) {
                const float4* partial = partials + min(first + at, shares - 1) * PARTIAL_FOURS + head * HEAD_FOURS;
                softmaxes[at] = load_fresh(partial), mixes[at] = load_fresh(partial + 1 + four);
            }
#pragma unroll
            for (int at = 0; at < AT_ONCE; at++) {
                if (first + at < shares) joined.add(softmaxes[at], mixes[at]);
            }
        }
        write(head, four, joined);
    });
}
