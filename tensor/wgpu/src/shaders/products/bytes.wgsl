// Levels as signed bytes, for quantised weights and the activations that meet them.

alias Levels = vec4u;

// Thirty-two values of a row, in halves. For activations, `base` holds the sum of each half.
struct Slice { low: Levels, high: Levels, scale: vec2f, base: vec2f }

fn widened(levels: Levels) -> mat4x4f {
    let words = bitcast<vec4i>(levels);
    let columns = mat4x4f(
        vec4f(words << vec4u(24u) >> vec4u(24u)),
        vec4f(words << vec4u(16u) >> vec4u(24u)),
        vec4f(words << vec4u(8u) >> vec4u(24u)),
        vec4f(words >> vec4u(24u)),
    );
    return transpose(columns);
}

fn rounded_half(values: mat4x4f, factor: f32, sum: ptr<function, f32>) -> Levels {
    let columns = transpose(values);
    var levels = Levels();
    for (var byte = 0u; byte < 4u; byte++) {
        let column = round(columns[byte] * factor);
        levels |= (bitcast<vec4u>(vec4i(column)) & vec4u(255u)) << vec4u(8u * byte);
        *sum += dot(column, vec4f(1.0));
    }
    return levels;
}

// Rounds to ±127. A NaN or an infinity reaches the scale.
fn slice_of(low: mat4x4f, high: mat4x4f) -> Slice {
    var peaks = vec4u();
    for (var quad = 0u; quad < 4u; quad++) {
        let mask = vec4u(0x7fffffffu);
        peaks = max(peaks, max(bitcast<vec4u>(low[quad]) & mask, bitcast<vec4u>(high[quad]) & mask));
    }
    let peak = bitcast<f32>(max(max(peaks.x, peaks.y), max(peaks.z, peaks.w)));
    let factor = select(0.0, 127.0 / peak, peak > 1e-30);
    var low_sum = 0.0;
    var high_sum = 0.0;
    let low_levels = rounded_half(low, factor, &low_sum);
    let high_levels = rounded_half(high, factor, &high_sum);
    return Slice(low_levels, high_levels, vec2f(peak / 127.0), vec2f(low_sum, high_sum) * (peak / 127.0));
}
