// Matmuls. Weights are widened in registers, and activations are never quantised.

// A warp multiplies one row of a weight by `count` rows of `x`, of which there are at most TILE.
template <int TILE>
void multiply(const View& result, const View& x, int first, int count, const View& weight, int row, int column) {
    Row inputs = x.row(first);
    Long start = weight.row_start(row);
    float sums[TILE] = {};
    with_blocks(weight, [&](auto blocks) {
        for (Long at = lane(); at < x.width(); at += LANES) {
            float element = blocks[start + at];
#pragma unroll
            for (int token = 0; token < TILE; token++) {
                if (token < count) sums[token] += element * (&inputs[at])[token * x.stride(1)];
            }
        }
    });
#pragma unroll
    for (int token = 0; token < TILE; token++) {
        if (token >= count) break;
        float total = across_warp(sums[token], sum);
        if (lane() == 0) result.row(first + token)[column] = total;
    }
}

KERNEL linear(View result, View x, View weight) {
    Long first = warp_index() / result.width() * TOKEN_TILE;
    int column = warp_index() % result.width();
    if (first < x.rows()) multiply<TOKEN_TILE>(result, x, first, x.rows() - first, weight, column, column);
}

KERNEL expert_linear(View result, View x, View weights, View experts, Guard guard) {
    if (warp_index() >= result.size()) return;
    int row = warp_index() / result.width(), column = warp_index() % result.width();
    multiply<1>(result, x, row, 1, weights, guard.pick(experts.integer(row)) * result.width() + column, column);
}

// A thread makes one element. `b` comes transposed.
KERNEL matmul(View result, View a, View b) {
    FOR_ELEMENT(result, index);
    int row = index / result.width(), column = index % result.width();
    Row left = a.row(row), right = b.row(row / a.len(1) * result.width() + column);
    float total = 0;
    for (int at = 0; at < a.width(); at++) total += left[at] * right[at];
    result[index] = total;
}
