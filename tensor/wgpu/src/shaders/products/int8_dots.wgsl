// Multiplies levels four at a time, as they are.

alias Factors = vec4u;

fn factors(levels: Levels) -> Factors {
    return levels;
}

fn factor_dot(a: Factors, b: Factors) -> i32 {
    return dot4I8Packed(a.x, b.x) + dot4I8Packed(a.y, b.y) + dot4I8Packed(a.z, b.z) + dot4I8Packed(a.w, b.w);
}
