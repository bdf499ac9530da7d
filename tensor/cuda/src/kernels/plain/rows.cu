// The ops on whole rows. A warp takes one, and a lane writes only elements that no other lane has still to read.

// The axis to fold comes last in `x`. One that is short takes a thread for each row.
#define REDUCE(name, start, combine, divisor) \
    KERNEL reduce_##name(View result, View x) { \
        FOR_ROW(x, index); \
        Row row = x.row(index); \
        float folded = fold(start, x.width(), [&](int at) { return row[at]; }, combine); \
        if (lane() == 0) result[index] = folded / divisor; \
    } \
    KERNEL short_##name(View result, View x) { \
        FOR_ELEMENT(result, index); \
        float folded = start; \
        for (int at = 0; at < x.width(); at++) folded = combine(folded, x.row(index)[at]); \
        result[index] = folded / divisor; \
    }

REDUCE(sum, 0.0f, sum, 1)
REDUCE(mean, 0.0f, sum, x.width())
REDUCE(max, -infinity(), larger, 1)
REDUCE(min, infinity(), smaller, 1)

// Leaves the row's mean in, unless it is given a bias.
__forceinline__ void normalise(const View& result, const View& x, const View& weight, const View* bias, float epsilon) {
    FOR_ROW(x, index);
    Row row = x.row(index), gains = weight.row(index), out = result.row(index);
    int width = x.width();
    float mean = bias ? fold(0.0f, width, [&](int at) { return row[at]; }, sum) / width : 0;
    float squares = fold(0.0f, width, [&](int at) { return (row[at] - mean) * (row[at] - mean); }, sum);
    float factor = 1 / sqrtf(squares / width + epsilon);
    for (Long at = lane(); at < width; at += LANES) {
        out[at] = (row[at] - mean) * factor * gains[at] + (bias ? bias->row(index)[at] : 0);
    }
}

KERNEL rms_norm(View result, View x, View weight, float epsilon) { normalise(result, x, weight, nullptr, epsilon); }

KERNEL layer_norm(View result, View x, View weight, View bias, float epsilon) {
    normalise(result, x, weight, &bias, epsilon);
}

KERNEL softmax(View result, View x) {
    FOR_ROW(x, index);
    Row row = x.row(index), out = result.row(index);
    float peak = fold(-infinity(), x.width(), [&](int at) { return row[at]; }, larger);
    float total = fold(0.0f, x.width(), [&](int at) { return expf(row[at] - peak); }, sum);
    for (Long at = lane(); at < x.width(); at += LANES) out[at] = expf(row[at] - peak) / total;
}

// Each place goes to the best of those that rank below the last.
KERNEL top_k(View result, View x) {
    FOR_ROW(x, index);
    Row row = x.row(index);
    for (Key place = 0, last = 0; place < Key(result.width()); place++) {
        auto candidate = [&](int at) { return place == 0 || rank(row[at], at) < last ? rank(row[at], at) : 0; };
        last = fold(Key(0), x.width(), candidate, [](Key a, Key b) { return a > b ? a : b; });
        if (lane() == 0) result.integer(index * result.width() + place) = position_of(last);
    }
}

KERNEL rope(View result, View x, View cosines, View sines, int is_adjacent) {
    FOR_ROW(x, index);
    Row row = x.row(index), out = result.row(index);
    int pairs = cosines.width();
    for (int pair = lane(); pair < pairs; pair += LANES) {
        int first = is_adjacent ? 2 * pair : pair, second = first + (is_adjacent ? 1 : pairs);
        float a = row[first], b = row[second], cosine = cosines.row(index)[pair], sine = sines.row(index)[pair];
        out[first] = a * cosine - b * sine;
        out[second] = b * cosine + a * sine;
    }
    for (Long at = 2 * pairs + lane(); at < x.width(); at += LANES) out[at] = row[at];
}
