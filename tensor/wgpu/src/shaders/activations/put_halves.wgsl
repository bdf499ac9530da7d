// It brings the row's peak to about 2¹³.
fn row_factor(row: u32, norm: f32, thread: u32) -> f32 {
    var own = 0u;
    for (var column = thread; column < WIDTH; column += THREADS) {
        own = max(own, magnitude_bits(scaled_input(row, column) * norm));
    }
    let peak = workgroup_best(vec2u(own, 0u), thread).x;
    // The factor must stay finite for a row of zeros, whose norm is large.
    let lowest = max(i32(magnitude_bits(norm) >> 23u) - 127, 0) - 120;
    let exponent = max(i32(peak >> 23u) - 127 - 13, lowest);
    if thread == 0u {
        prepared[row * ROW_QUADS + 8u * SLICES] = vec4h(f16(exponent));
    }
    return norm * power_of_two(-exponent);
}

fn put_slice(row: u32, index: u32, low: mat4x4f, high: mat4x4f) {
    for (var quad = 0u; quad < 4u; quad++) {
        prepared[row * ROW_QUADS + 8u * index + quad] = vec4h(low[quad]);
        prepared[row * ROW_QUADS + 8u * index + 4u + quad] = vec4h(high[quad]);
    }
}
