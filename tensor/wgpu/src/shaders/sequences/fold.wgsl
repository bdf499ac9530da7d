// Joins what each split of `attention.wgsl` found, and the head's sink.

fn element(index: u32) -> f32 {
    let row = index / VALUE_DIM;
    let column = index % VALUE_DIM;
    var peak = sink(row % HEADS);
    var sum = vec2f(0.0, f32(HAS_SINKS));
    for (var split = 0u; split < splits(); split++) {
        let record = (row * splits() + split) * (VALUE_QUADS + 1u);
        let found = partials[record];
        // Longer spans in the batch leave empty splits, which must not touch the bits.
        if magnitude_bits(found.y) == 0u {
            continue;
        }
        let higher = max(peak, found.x);
        let shares = exp(max(vec2f(peak, found.x) - higher, vec2f(-100.0)));
        sum = sum * shares.x + vec2f(partials[record + 1u + column / 4u][column % 4u], found.y) * shares.y;
        peak = higher;
    }
    return sum.x / sum.y;
}
