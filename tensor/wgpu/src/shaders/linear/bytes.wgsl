// Levels as signed bytes, for quantised weights and the activations that meet them.

alias Levels = vec4u;

// Thirty-two values of a row, in halves.
struct Slice { low: Levels, high: Levels, scale: vec2f, base: vec2f }

// Sixteen activations, each `256 * coarse + fine`. In one byte, an outlier would wipe out the rest of its slice.
struct Digits { coarse: Levels, fine: Levels }

// A slice of a token's row, with the sum of each half.
struct Activations { low: Digits, high: Digits, sums: vec2f, scale: f32 }

const PEAK = 127.0 * 256.0;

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

fn widened_digits(digits: Digits) -> mat4x4f {
    return 256.0 * widened(digits.coarse) + widened(digits.fine);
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
fn activations_of(low: mat4x4f, high: mat4x4f) -> Activations {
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
    return Activations(low_digits, high_digits, vec2f(low_sum, high_sum) * (peak / PEAK), peak / PEAK);
}
