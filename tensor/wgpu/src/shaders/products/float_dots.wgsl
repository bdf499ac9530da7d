// Multiplies levels as floats. Bytes are exact in half precision, so `Narrow` may be that; sums never are.

alias Factors = mat4x4<Narrow>;

fn factors(levels: Levels) -> Factors {
    return Factors(widened(levels));
}

fn factor_dot(narrow_a: Factors, narrow_b: Factors) -> f32 {
    let a = mat4x4f(narrow_a);
    let b = mat4x4f(narrow_b);
    return dot(a[0], b[0]) + dot(a[1], b[1]) + dot(a[2], b[2]) + dot(a[3], b[3]);
}
