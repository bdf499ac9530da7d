// The product of a slice of a weight and one of a token.

struct Ready { low: Factors, high: Factors, scale: vec2f, base: vec2f }

fn ready(slice: Slice) -> Ready {
    return Ready(factors(slice.low), factors(slice.high), slice.scale, slice.base);
}

// `SHARERS` tokens in a row have one input, as a row's experts may.
fn token_slice(token: u32, index: u32) -> Activations {
    return activations(token / SHARERS, index);
}

// Adds it to a sum. No product is left for a compiler to fuse or not, so a token's bits do not depend on the kernel.
fn add_dot(sum: f32, w: Ready, x: Activations) -> f32 {
    let low = factor_dot(w.low, x.low);
    let high = factor_dot(w.high, x.high);
    if SCALES_HALVES {
        let scaled = fma(w.scale.x, f32(low), w.scale.y * f32(high));
        return fma(x.scale, scaled, fma(w.base.x, x.sums.x, fma(w.base.y, x.sums.y, sum)));
    }
    return fma(x.scale * w.scale.x, f32(low + high), fma(w.base.x, x.sums.x + x.sums.y, sum));
}
