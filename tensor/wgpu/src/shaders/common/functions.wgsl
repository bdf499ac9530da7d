// Functions of numbers whose built-in forms are missing, or may be too coarse.

// The bits of 1 / 2π, with two words before the point.
const TURNS = array(0u, 0u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u, 0x4f10e410u);

fn turn_bits(first: u32) -> u32 {
    var words = TURNS;
    return (words[first / 32u] << (first % 32u)) | (words[first / 32u + 1u] >> 1u >> (31u - first % 32u));
}

// The sine and cosine. RoPE's angles reach millions, so whole turns are taken off exactly, in integers.
fn sine_and_cosine(x: f32) -> vec2f {
    var angle = abs(x);
    var quarters = 0u;
    if angle > 0.75 {
        let mantissa = (magnitude_bits(x) & 0x7fffffu) | 0x800000u;
        let first = (magnitude_bits(x) >> 23u) - 86u;
        let low = turn_bits(first + 32u);
        let carry = (mantissa >> 8u) * (low >> 16u) + (((mantissa >> 8u) * (low & 0xffffu)) >> 16u)
            + (((mantissa & 255u) * (low >> 16u)) >> 8u);
        let turn = mantissa * turn_bits(first) + (carry >> 8u);
        quarters = (turn + 0x20000000u) >> 30u;
        angle = f32(bitcast<i32>(turn - (quarters << 30u))) * (6.283185307179586 / 4294967296.0);
    }
    let square = angle * angle;
    var both = vec2f(1.0);
    for (var power = 10u; power > 0u; power -= 2u) {
        both = 1.0 - both * square / (f32(power) * vec2f(f32(power + 1u), f32(power - 1u)));
    }
    both.x *= angle;
    both = select(both, vec2f(both.y, -both.x), (quarters & 1u) != 0u);
    both = select(both, -both, (quarters & 2u) != 0u);
    both.x = select(both.x, -both.x, x < 0.0);
    return select(both, vec2f(from_bits(0x7fc00000u)), magnitude_bits(x) >= 0x7f800000u);
}

// `x` times the logistic function of `gate`.
fn gated(x: f32, gate: f32) -> f32 {
    return select(x / (1.0 + exp(-gate)), x * 0.0, gate < -87.0);
}

// `1 − erf(x)` for `x ≥ 0`, within 1.5e-7: formula 7.1.26 of Abramowitz and Stegun.
fn erf_tail(x: f32) -> f32 {
    let t = 1.0 / (1.0 + 0.3275911 * x);
    return t * (0.2548296 + t * (-0.28449672 + t * (1.4214138 + t * (-1.453152 + t * 1.0614054)))) * exp(-x * x);
}

fn erf(x: f32) -> f32 {
    let square = x * x;
    let series = 1.0 + square * (-1.0 / 3.0 + square * (0.1 + square * (-1.0 / 42.0 + square / 216.0)));
    return select(sign(x) * (1.0 - erf_tail(abs(x))), 1.1283792 * x * series, abs(x) < 0.4);
}

fn gelu(x: f32) -> f32 {
    let tail = 0.5 * erf_tail(abs(x) * 0.70710678);
    return x * select(1.0 - tail, tail, x < 0.0);
}

fn softplus(x: f32) -> f32 {
    let small = exp(-abs(x));
    let series = small * (1.0 - small * (0.5 - small * (1.0 / 3.0 - small * (0.25 - small * 0.2))));
    return larger(x, 0.0) + select(log(1.0 + small), series, small < 0.05);
}

// The built-in function is undefined unless the base is above zero.
fn power(base: f32, exponent: f32) -> f32 {
    if exponent == 0.0 || base == 1.0 {
        return 1.0;
    }
    if is_nan(base) || is_nan(exponent) || (base < 0.0 && floor(exponent) != exponent) {
        return from_bits(0x7fc00000u);
    }
    let magnitude = select(pow(abs(base), exponent), select(0.0, infinity(), exponent < 0.0), base == 0.0);
    return select(magnitude, -magnitude, base < 0.0 && fract(exponent * 0.5) == 0.5);
}
