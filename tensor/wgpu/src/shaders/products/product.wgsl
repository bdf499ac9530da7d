// What both product kernels do with a slice of a weight and one of a token.

struct Ready { low: Factors, high: Factors, scale: vec2f, base: vec2f }

fn ready(slice: Slice) -> Ready {
    return Ready(factors(slice.low), factors(slice.high), slice.scale, slice.base);
}

// `SHARERS` tokens in a row have one input, as a row's experts may.
fn token_slice(token: u32, index: u32) -> Ready {
    return ready(rounded[token / SHARERS * SLICES + index]);
}

fn product(w: Ready, x: Ready) -> f32 {
    let low = factor_dot(w.low, x.low);
    let high = factor_dot(w.high, x.high);
    if SCALES_HALVES {
        return x.scale.x * dot(w.scale, vec2f(f32(low), f32(high))) + dot(w.base, x.base);
    }
    return x.scale.x * w.scale.x * f32(low + high) + w.base.x * (x.base.x + x.base.y);
}

fn store(token: u32, matrix: u32, output: u32, sum: f32) {
    if output < OUTPUTS && holds(matrix * OUTPUTS + output) {
        put_result(token * OUTPUTS + output, sum);
    }
}

// Whether the piece holds any of `len` rows.
fn holds_any(row: u32, len: u32) -> bool {
    return row + len > first_row() && row < end_row();
}
