fn power_of_two(exponent: i32) -> f32 {
    return from_bits(u32(exponent + 127) << 23u);
}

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
        prepared[row * ROW_OCTETS + 4u * SLICES] = vec4u(bitcast<u32>(power_of_two(exponent)));
    }
    return norm * power_of_two(-exponent);
}

fn octet(low: vec4f, high: vec4f) -> vec4u {
    return vec4u(bitcast<vec2u>(vec4h(low)), bitcast<vec2u>(vec4h(high)));
}

fn put_slice(row: u32, index: u32, low: mat4x4f, high: mat4x4f) {
    let first = row * ROW_OCTETS + 4u * index;
    prepared[first] = octet(low[0], low[1]);
    prepared[first + 1u] = octet(low[2], low[3]);
    prepared[first + 2u] = octet(high[0], high[1]);
    prepared[first + 3u] = octet(high[2], high[3]);
}
