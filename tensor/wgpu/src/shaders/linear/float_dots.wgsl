// Multiplies levels as floats.

alias Factors = mat4x4f;

struct Activations { low: mat4x4f, high: mat4x4f, sums: vec2f, scale: f32 }

fn factors(levels: Levels) -> Factors {
    return widened(levels);
}

fn sixteen_floats(first: u32) -> mat4x4f {
    return mat4x4f(prepared[first], prepared[first + 1u], prepared[first + 2u], prepared[first + 3u]);
}

fn total(x: mat4x4f) -> f32 {
    return select(0.0, dot(x[0] + x[1] + x[2] + x[3], vec4f(1.0)), IS_QUANTISED);
}

fn activations(row: u32, index: u32) -> Activations {
    let low = sixteen_floats((row * SLICES + index) * 8u);
    let high = sixteen_floats((row * SLICES + index) * 8u + 4u);
    return Activations(low, high, vec2f(total(low), total(high)), 1.0);
}

fn factor_dot(w: Factors, x: mat4x4f) -> f32 {
    return dot(fma(w[3], x[3], fma(w[2], x[2], fma(w[1], x[1], w[0] * x[0]))), vec4f(1.0));
}
