// What both matmul kernels do with a slice of a weight and one of a token.

struct Ready { low: Factors, high: Factors, scale: vec2f, base: vec2f }
struct ReadyToken { low: TokenFactors, high: TokenFactors, sums: vec2f, scale: f32 }

fn ready(slice: Slice) -> Ready {
    return Ready(factors(slice.low), factors(slice.high), slice.scale, slice.base);
}

// `SHARERS` tokens in a row have one input, as a row's experts may.
fn token_slice(token: u32, index: u32) -> ReadyToken {
    let x = quantised[token / SHARERS * SLICES + index];
    return ReadyToken(token_factors(x.low), token_factors(x.high), x.sums, x.scale);
}

fn slice_dot(w: Ready, x: ReadyToken) -> f32 {
    let low = factor_dot(w.low, x.low);
    let high = factor_dot(w.high, x.high);
    if SCALES_HALVES {
        return x.scale * dot(w.scale, vec2f(f32(low), f32(high))) + dot(w.base, x.sums);
    }
    return x.scale * w.scale.x * f32(low + high) + w.base.x * (x.sums.x + x.sums.y);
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
