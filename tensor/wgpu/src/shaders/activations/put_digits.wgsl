const PEAK = 127.0 * 256.0;

fn row_factor(row: u32, norm: f32, thread: u32) -> f32 {
    return norm;
}

fn quantised_half(values: mat4x4f, factor: f32, sum: ptr<function, f32>) -> Digits {
    let columns = transpose(values);
    var digits = Digits();
    for (var byte = 0u; byte < 4u; byte++) {
        let column = round(columns[byte] * factor);
        let whole = bitcast<vec4u>(vec4i(column));
        // The fine digit is signed, so it borrows from the coarse one.
        digits.coarse |= (((whole + 128u) >> vec4u(8u)) & vec4u(255u)) << vec4u(8u * byte);
        digits.fine |= (whole & vec4u(255u)) << vec4u(8u * byte);
        *sum += dot(column, vec4f(1.0));
    }
    return digits;
}

// A NaN or an infinity reaches the scale.
fn put_slice(row: u32, index: u32, low: mat4x4f, high: mat4x4f) {
    var peaks = vec4u();
    for (var quad = 0u; quad < 4u; quad++) {
        let mask = vec4u(0x7fffffffu);
        peaks = max(peaks, max(bitcast<vec4u>(low[quad]) & mask, bitcast<vec4u>(high[quad]) & mask));
    }
    let peak = bitcast<f32>(max(max(peaks.x, peaks.y), max(peaks.z, peaks.w)));
    let factor = select(0.0, PEAK / peak, peak > 1e-30);
    var low_sum = 0.0;
    var high_sum = 0.0;
    let low_digits = quantised_half(low, factor, &low_sum);
    let high_digits = quantised_half(high, factor, &high_sum);
    let scale = peak / PEAK;
    prepared[row * SLICES + index] = Activations(low_digits, high_digits, vec2f(low_sum, high_sum) * scale, scale);
}
