// Writes rows to pages, and attends over them. Pages are [page, head, slot, element], in their type's usual blocks.

Long slot_start(const View& pages, int page, int head, int slot) {
    return page * pages.stride(3) + head * pages.stride(2) + slot * pages.stride(1);
}

float stored(const View& pages, Long position) {
    switch (pages.type) {
        case F16: return Blocks<F16, 1, 2>{pages.data}[position];
        case BF16: return Blocks<BF16, 1, 2>{pages.data}[position];
        case Q8_0: return Blocks<Q8_0, 32, 34>{pages.data}[position];
        case Q4_0: return Blocks<Q4_0, 32, 18>{pages.data}[position];
        default: return Blocks<F32, 1, 4>{pages.data}[position];
    }
}

// The nearest, with ties to even.
unsigned short to_half(float x) {
    unsigned sign = __float_as_uint(x) >> 16 & 0x8000, magnitude = __float_as_uint(fabsf(x));
    if (x != x) return 0x7e00;
    if (fabsf(x) >= 65520) return sign | 0x7c00;
    if (fabsf(x) < 0x1p-14f) return sign | unsigned(rintf(fabsf(x) * 0x1p24f));
    return sign | (magnitude - 0x38000000 + 0xfff + (magnitude >> 13 & 1)) >> 13;
}

unsigned short to_bfloat(float x) {
    unsigned whole = __float_as_uint(x);
    return x != x ? 0x7fc0 : (whole + 0x7fff + (whole >> 16 & 1)) >> 16;
}

__forceinline__ void store_block(const View& pages, Long block, Row values) {
    float extreme = 0;
    for (int at = 0; at < 32; at++) {
        if (rank(fabsf(values[at]), 0) > rank(fabsf(extreme), 0)) extreme = values[at];
    }
    bool has_bytes = pages.type == Q8_0;
    Byte* bytes = pages.data + block * (has_bytes ? 34 : 18);
    *reinterpret_cast<unsigned short*>(bytes) = to_half(has_bytes ? fabsf(extreme) / 127 : extreme / -8);
    float step = half_at(bytes);
    auto level = [&](int at, float low, float high) {
        return step == 0 ? 0 : int(fminf(fmaxf(rintf(values[at] / step), low), high));
    };
    for (int at = 0; at < (has_bytes ? 32 : 16); at++) {
        bytes[2 + at] = has_bytes ? level(at, -127, 127) : (level(at, -8, 7) + 8) | (level(at + 16, -8, 7) + 8) << 4;
    }
}

// A thread for each element. In a quantised type, that of a block's first element stores it all.
KERNEL write_rows(View pages, View rows, View slots) {
    FOR_ELEMENT(rows, index);
    int row = index / rows.width(), column = index % rows.width(), heads = pages.len(2);
    int slot = slots.integer(row / heads);
    Long position = slot_start(pages, slot / pages.len(1), row % heads, slot % pages.len(1)) + column;
    if (pages.type == F32) {
        reinterpret_cast<float*>(pages.data)[position] = rows[index];
    } else if (pages.type == F16) {
        reinterpret_cast<unsigned short*>(pages.data)[position] = to_half(rows[index]);
    } else if (pages.type == BF16) {
        reinterpret_cast<unsigned short*>(pages.data)[position] = to_bfloat(rows[index]);
    } else if (column % 32 == 0) {
        store_block(pages, position / 32, {&rows[index], rows.stride(0)});
    }
}

// A warp takes one head of one token, 32 positions at a time: a lane scores one, and then mixes some columns of all.
// Sinks and a mask that have no data are absent, as is a cap of 0.
KERNEL paged_attention(
    View result, View queries, View keys, View values, View spans, View table, View sinks, View mask, float scale,
    float cap, int block_len
) {
    FOR_ROW(queries, index);
    int heads = queries.len(1), token = index / heads, kv_head = index % heads / (heads / keys.len(2));
    int sequence = spans.integer(3 * token), start = spans.integer(3 * token + 1), end = spans.integer(3 * token + 2);
    auto page_of = [&](int position) { return table.integer(sequence * table.width() + position / keys.len(1)); };
    Row query = queries.row(index), mixed = result.row(index);
    float peak = sinks.data ? larger(sinks[index % heads], -3e38f) : -3e38f;
    float total = sinks.data ? expf(sinks[index % heads] - peak) : 0;
    auto is_selected = [&](int block) { return mask.integer(token * mask.width() + block / 32) >> block % 32 & 1; };
    bool has_begun = false;

    for (int first = start; first < end; first += LANES) {
        int count = end - first < LANES ? end - first : LANES, position = first + (lane() < count ? lane() : 0);
        bool is_seen = !mask.data || is_selected(position / block_len);
        if (!__any_sync(ALL_LANES, is_seen)) continue;
        int page = page_of(position), slot = position % keys.len(1);
        Long key = slot_start(keys, page, kv_head, slot), value = slot_start(values, page, kv_head, slot);
        float score = 0;
        for (int at = 0; at < keys.width(); at++) score += query[at] * stored(keys, key + at);
        score = !is_seen ? -infinity() : cap > 0 ? cap * tanhf(score * scale / cap) : score * scale;

        float new_peak = larger(peak, across_warp(score, larger)), fading = expf(peak - new_peak);
        float share = lane() < count ? expf(score - new_peak) : 0;
        total = total * fading + across_warp(share, sum);
        peak = new_peak;
        for (int column = lane(); column - lane() < values.width(); column += LANES) {
            bool is_column = column < values.width();
            float mix = is_column && has_begun ? mixed[column] * fading : 0;
            for (int other = 0; other < count; other++) {
                float its_share = __shfl_sync(ALL_LANES, share, other);
                Long its_value = __shfl_sync(ALL_LANES, value, other);
                if (is_column) mix += its_share * stored(values, its_value + column);
            }
            if (is_column) mixed[column] = mix;
        }
        has_begun = true;
    }
    for (int column = lane(); column < values.width(); column += LANES) mixed[column] /= total;
}

// A warp takes one token. It scores the whole blocks into `working`, and finds the rank of the last one that is kept a
// bit at a time.
KERNEL select_blocks(
    View mask, View queries, View keys, View spans, View table, float* working, int block_len, int kept
) {
    FOR_ROW(mask, token);
    int sequence = spans.integer(3 * token), end = spans.integer(3 * token + 2), heads = queries.len(1);
    int first = spans.integer(3 * token + 1) / block_len, whole = end / block_len - first;
    float* scores = working + Long(token) * 32 * mask.width();
    bool keeps_all = whole <= kept;
    for (int index = lane(); index < whole && !keeps_all; index += LANES) {
        int position = (first + index + 1) * block_len - 1;
        int page = table.integer(sequence * table.width() + position / keys.len(1));
        Long key = slot_start(keys, page, 0, position % keys.len(1));
        float score = 0;
        for (int head = 0; head < heads; head++) {
            Row query = queries.row(token * heads + head);
            float product = 0;
            for (int at = 0; at < keys.width(); at++) product += query[at] * stored(keys, key + at);
            score += fmaxf(product, 0);
        }
        scores[index] = score;
    }
    __syncwarp();

    Key least = 0;
    for (int bit = 63; bit >= 0 && !keeps_all; bit--) {
        Key tried = least | Key(1) << bit;
        auto reaches = [&](int index) { return int(rank(scores[index], index) >= tried); };
        if (fold(0, whole, reaches, [](int a, int b) { return a + b; }) >= kept) least = tried;
    }
    for (int word = lane(); word < mask.width(); word += LANES) {
        unsigned bits = 0;
        for (int bit = 0; bit < 32; bit++) {
            int index = 32 * word + bit - first;
            bool is_kept = index >= 0 && index < whole && (keeps_all || rank(scores[index], index) >= least);
            bits |= unsigned(is_kept || (index == whole && end % block_len > 0)) << bit;
        }
        mask.integer(token * mask.width() + word) = bits;
    }
}
