// Attention for prefill. A row is one head of one token, and a block takes 16 for each warp. They share their keys.
//
// Keys and values pass through two buffers in shared memory, POSITIONS at a time. The tokens of a block fall into runs
// whose spans join up. The grid is heads and columns, rows, and then those runs.

constexpr int ROWS = 16 * WARPS, KEY_STEPS = parts_of(KEY_DIM, 16), VALUE_STEPS = parts_of(VALUE_PART, 16);
// The extra 16 bytes put eight rows in different banks.
constexpr int KEY_ROW = 32 * KEY_STEPS + 16, VALUE_ROW = 32 * VALUE_STEPS + 16;
constexpr int VALUES_AT = POSITIONS * KEY_ROW, BUFFER_BYTES = VALUES_AT + POSITIONS * VALUE_ROW;

struct Run {
    int first, end;
    // Each position in it is one that some token sees.
    Span span;
};

// The run from the token `first`, of those below `end`.
Run run_from(const Span* spans, int first, int end) {
    Run run = {first, first + 1, spans[first]};
    for (; run.end < end; run.end++) {
        Span next = spans[run.end];
        if (next.sequence != run.span.sequence || next.start > run.span.end || next.end < run.span.start) break;
        run.span.start = min(run.span.start, next.start), run.span.end = max(run.span.end, next.end);
    }
    return run;
}

// Eight threads bring one row. What is not read becomes zeros, as it may hold anything.
template <Type TYPE, int DIM, int STRIDE, int STEPS>
__forceinline__ void bring_row(Byte* to, const Byte* pages, Long row, int first_column, bool is_seen) {
#pragma unroll
    for (int first = 0; first < 2 * STEPS; first += 8) {
        int piece = first + threadIdx.x % 8, column = first_column + 8 * piece;
        bool is_read = is_seen && column < DIM;
        if (piece >= 2 * STEPS) break;
        if (TYPE == F16) {
            copy_async(to + 16 * piece, pages + (is_read ? 2 * (row * STRIDE + column) : 0), is_read);
        } else {
            reinterpret_cast<uint4*>(to)[piece] = is_read ? eight_halves<TYPE>(pages, row * STRIDE + column) : uint4{};
        }
    }
}

__forceinline__ void bring(const Attention& attention, Span span, int kv_head, int column, int first, Byte* buffer) {
#pragma unroll
    for (int done = 0; done < POSITIONS; done += 4 * WARPS) {
        int slot = done + threadIdx.x / 8;
        if (slot >= POSITIONS) break;
        bool is_seen = span.has(first + slot);
        Long row = is_seen ? attention.row_of(span.sequence, kv_head, first + slot) : 0;
        Byte *key = buffer + slot * KEY_ROW, *value = buffer + VALUES_AT + slot * VALUE_ROW;
        bring_row<KEY_TYPE, KEY_DIM, KEY_DIM, KEY_STEPS>(key, attention.keys, row, 0, is_seen);
        bring_row<VALUE_TYPE, VALUE_DIM, VALUE_STRIDE, VALUE_STEPS>(value, attention.values, row, column, is_seen);
    }
    commit_copies();
}

// A lane's part of two rows, which are `quad()` and `quad() + 8` of its warp's.
struct Rows {
    uint4 queries[KEY_STEPS];
    Span spans[2];
    Softmax softmaxes[2];
    float mix[2 * VALUE_STEPS][4] = {};

    __forceinline__ void attend(const Attention& attention, const Byte* buffer, int first) {
        constexpr int OCTETS = POSITIONS / 8;
        float products[OCTETS][4] = {}, shares[2][2 * OCTETS];
        const Byte* keys = buffer + (lane() / 16 * 8 + lane() % 8) * KEY_ROW + lane() / 8 % 2 * 16;
#pragma unroll
        for (int at = 0; at < KEY_STEPS * OCTETS; at += 2) {
            uint4 two = load_matrices(keys + at % OCTETS * 8 * KEY_ROW + at / OCTETS * 32);
            mma(products[at % OCTETS], queries[at / OCTETS], two.x, two.y);
            mma(products[at % OCTETS + 1], queries[at / OCTETS], two.z, two.w);
        }
#pragma unroll
        for (int row = 0; row < 2; row++) {
#pragma unroll
            for (int at = 0; at < 2 * OCTETS; at++) {
                shares[row][at] = attention.score(products[at / 2][2 * row + at % 2]);
            }
            if (!spans[row].has(first) || !spans[row].has(first + POSITIONS - 1)) {
#pragma unroll
                for (int at = 0; at < 2 * OCTETS; at++) {
                    if (!spans[row].has(first + at / 2 * 8 + 2 * place() + at % 2)) shares[row][at] = -infinity();
                }
            }
            float fading = softmaxes[row].take(shares[row]);
#pragma unroll
            for (int at = 0; at < 4 * VALUE_STEPS; at++) mix[at / 2][2 * row + at % 2] *= fading;
        }
        const Byte* values = buffer + VALUES_AT + lane() % 16 * VALUE_ROW + lane() / 16 * 16;
#pragma unroll
        for (int step = 0; step < OCTETS / 2; step++) {
            auto pair = [&](int row, int at) {
                return to_halves(shares[row][4 * step + at], shares[row][4 * step + at + 1]);
            };
            uint4 operand = {pair(0, 0), pair(1, 0), pair(0, 2), pair(1, 2)};
#pragma unroll
            for (int at = 0; at < VALUE_STEPS; at++) {
                uint4 two = load_matrices_transposed(values + step * 16 * VALUE_ROW + at * 32);
                mma(mix[2 * at], operand, two.x, two.y);
                mma(mix[2 * at + 1], operand, two.z, two.w);
            }
        }
    }
};

__forceinline__ void attend(const Attention& attention, Run run, int first_row) {
    const int kv_head = blockIdx.x % KV_HEADS, first_column = blockIdx.x / KV_HEADS * VALUE_PART;
    auto token_of = [&](int row) { return (first_row + 8 * row) / GROUP; };
    auto head_of = [&](int row) { return kv_head * GROUP + (first_row + 8 * row) % GROUP; };
    auto is_in_run = [&](int row) { return token_of(row) >= run.first && token_of(row) < run.end; };
    bring(attention, run.span, kv_head, first_column, run.span.start, shared<Byte>());

    Rows rows;
    auto query = [&](int row, int column) {
        if (!is_in_run(row) || column >= KEY_DIM) return 0u;
        float2 pair = reinterpret_cast<const float2*>(attention.query(token_of(row), head_of(row)) + column)[place()];
        return to_halves(pair.x, pair.y);
    };
#pragma unroll
    for (int step = 0; step < KEY_STEPS; step++) {
        int column = 16 * step;
        rows.queries[step] = {query(0, column), query(1, column), query(0, column + 8), query(1, column + 8)};
    }
#pragma unroll
    for (int row = 0; row < 2; row++) rows.spans[row] = is_in_run(row) ? attention.spans[token_of(row)] : Span{};

    for (int first = run.span.start, buffer = 0; first < run.span.end; first += POSITIONS, buffer ^= 1) {
        wait_for_copies<0>();
        __syncthreads();
        const int next = first + POSITIONS;
        Byte *present = shared<Byte>(buffer * BUFFER_BYTES), *other = shared<Byte>((buffer ^ 1) * BUFFER_BYTES);
        if (next < run.span.end) bring(attention, run.span, kv_head, first_column, next, other);
        auto sees_any = [&](int row) { return rows.spans[row].start < next && rows.spans[row].end > first; };
        if (__any_sync(ALL_LANES, sees_any(0) || sees_any(1))) rows.attend(attention, present, first);
    }

#pragma unroll
    for (int row = 0; row < 2; row++) {
        float total = across_quad(rows.softmaxes[row].total, sum);
        if (!is_in_run(row)) continue;
        float factor = attention.normaliser(head_of(row), rows.softmaxes[row].peak, total);
        float* result = attention.result + (Long(token_of(row)) * HEADS + head_of(row)) * VALUE_DIM;
#pragma unroll
        for (int at = 0; at < VALUE_PART / 8; at++) {
            int column = first_column + 8 * at + 2 * place();
            if (column >= VALUE_DIM) break;
            const float* pair = rows.mix[at] + 2 * row;
            *reinterpret_cast<float2*>(result + column) = {pair[0] * factor, pair[1] * factor};
        }
    }
}

TUNED_KERNEL(WARPS, BLOCKS) attention_prefill(const __grid_constant__ Attention attention) {
    allow_next_kernel();
    wait_for_earlier_kernels();
    // Late tokens see the most, so they start first.
    const int first_row = (gridDim.y - 1 - blockIdx.y) * ROWS;
    const int end = min(parts_of(first_row + ROWS, GROUP), attention.tokens);
    for (int first = first_row / GROUP, number = 0; first < end; number++) {
        Run run = run_from(attention.spans, first, end);
        if (number % gridDim.z == blockIdx.z) {
            attend(attention, run, first_row + 16 * warp() + quad());
            __syncthreads();
        }
        first = run.end;
    }
}
