// What every shader has. A kernel defines `run`, which each thread of each workgroup of its grid calls.

const LARGEST = 3.4028234e38;

// The grid is launched flat, in rows, since no axis of a dispatch may be long.
fn start(id: vec3u, thread: u32) {
    let flat = id.y * DISPATCH_ROW + id.x;
    let size = grid();
    if flat < size.x * size.y * size.z {
        run(vec3u(flat % size.x, flat / size.x % size.y, flat / (size.x * size.y)), thread);
        check_loops();
    }
}

// A constant may not be infinite, but the result of a call may.
fn from_bits(bits: u32) -> f32 {
    return bitcast<f32>(bits);
}

fn infinity() -> f32 {
    return from_bits(0x7f800000u);
}

// As integers, magnitudes keep their order and NaN ranks highest. Drivers may assume that no float is NaN.
fn magnitude_bits(x: f32) -> u32 {
    return bitcast<u32>(x) & 0x7fffffffu;
}

fn is_nan(x: f32) -> bool {
    return magnitude_bits(x) > 0x7f800000u;
}

// NaN if either is.
fn larger(a: f32, b: f32) -> f32 {
    return select(a, b, is_nan(b) || (b > a && !is_nan(a)));
}

fn smaller(a: f32, b: f32) -> f32 {
    return -larger(-a, -b);
}

// An integer with the order of the number, in which NaN is highest and the zeros are equal.
fn rank(x: f32) -> u32 {
    let magnitude = magnitude_bits(x);
    let ordered = select(0x80000000u + magnitude, 0x80000000u - magnitude, bitcast<i32>(x) < 0);
    return select(ordered, 0xffffffffu, is_nan(x));
}

// The built-in function overflows to NaN on some drivers.
fn safe_tanh(x: f32) -> f32 {
    let square = x * x;
    let series = 1.0 + square * (-1.0 / 3.0 + square * (2.0 / 15.0 + square * (-17.0 / 315.0 + square * 62.0 / 2835.0)));
    let far = sign(x) * (1.0 - 2.0 / (exp(2.0 * min(abs(x), 20.0)) + 1.0));
    return select(select(far, x * series, abs(x) < 0.3), x, is_nan(x));
}
