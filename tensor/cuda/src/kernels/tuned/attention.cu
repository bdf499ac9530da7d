// What the two kinds of flash attention share. Scores are in powers of two, and softmax is taken as they come.
//
// The module gives HEADS, KV_HEADS, PAGE_LEN, KEY_TYPE, KEY_DIM, VALUE_TYPE, VALUE_DIM and VALUE_STRIDE, which is
// the keys' if each value is the start of its key. A block makes at most VALUE_PART columns of a head's result, as a
// warp's registers hold no more.

constexpr int GROUP = HEADS / KV_HEADS, VALUE_PARTS = parts_of(VALUE_DIM, VALUE_PART);
constexpr float LOG2_E = 1.44269504f, NO_PEAK = -3e38f;

struct Span {
    int sequence, start, end;

    bool has(int position) const { return position >= start && position < end; }
};

// As `attention.rs` lays it out.
struct Attention {
    float* result;
    const float* queries;
    const Byte* keys;
    const Byte* values;
    const Span* spans;
    const int* table;
    const float* sinks;
    float4* partials;
    unsigned* counters;
    int tokens, table_len;
    float scale, cap;

    // Counts the rows of the keys or the values.
    Long row_of(int sequence, int kv_head, int position) const {
        Long page = table[sequence * table_len + position / PAGE_LEN];
        return (page * KV_HEADS + kv_head) * PAGE_LEN + position % PAGE_LEN;
    }

    const float* query(int token, int head) const { return queries + (Long(token) * HEADS + head) * KEY_DIM; }

    float score(float product) const {
        return IS_CAPPED ? cap * LOG2_E * tanhf(product * scale / cap) : product * (scale * LOG2_E);
    }

    // What a head's mix of values is multiplied by at the end.
    float normaliser(int head, float peak, float total) const {
        return 1 / (sinks ? total + quick_exp2(sinks[head] * LOG2_E - peak) : total);
    }
};

// Eight elements of the cache as halves, from a multiple of eight.
template <Type TYPE>
__forceinline__ uint4 eight_halves(const Byte* pages, Long position) {
    if constexpr (TYPE == F16) {
        return *reinterpret_cast<const uint4*>(pages + 2 * position);
    } else if constexpr (TYPE == BF16) {
        uint4 eight = *reinterpret_cast<const uint4*>(pages + 2 * position);
        auto two = [](unsigned pair) {
            return to_halves(__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000));
        };
        return {two(eight.x), two(eight.y), two(eight.z), two(eight.w)};
    } else {
        constexpr bool HAS_BYTES = TYPE == Q8_0;
        auto block = reinterpret_cast<const unsigned short*>(pages + (position >> 5) * (HAS_BYTES ? 34 : 18));
        unsigned at = position & 31, scale = block[0];
        // A byte below 0x64 makes the half that is 1024 more than the byte.
        const unsigned centring = to_halves(1, -1024 - Format<TYPE>::CENTRE);
        auto two = [&](int pair) {
            unsigned bytes = HAS_BYTES ? block[1 + at / 2 + pair] ^ 0x8080
                                       : block[1 + at % 16 / 2 + pair] >> at / 16 * 4 & 0x0f0f;
            return on_line(on_line(pick_bytes(bytes, 0x64, 0x4140), centring), scale);
        };
        return {two(0), two(1), two(2), two(3)};
    }
}

// The softmax of a row of scores that a quad holds.
struct Softmax {
    float peak = NO_PEAK;
    // The lane's own part.
    float total = 0;

    // Turns the lane's new scores into shares, and returns what all earlier shares must be multiplied by.
    template <int COUNT>
    __forceinline__ float take(float (&scores)[COUNT]) {
        float earlier = peak;
#pragma unroll
        for (int at = 0; at < COUNT; at++) peak = fmaxf(peak, scores[at]);
        peak = across_quad(peak, [](float a, float b) { return fmaxf(a, b); });
        float fading = quick_exp2(earlier - peak);
        total *= fading;
#pragma unroll
        for (int at = 0; at < COUNT; at++) total += scores[at] = quick_exp2(scores[at] - peak);
        return fading;
    }
};
