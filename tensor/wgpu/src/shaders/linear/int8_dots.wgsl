// Multiplies levels four at a time, as they are.

alias Factors = vec4u;

fn factors(levels: Levels) -> Factors {
    return levels;
}

fn activations(row: u32, index: u32) -> Activations {
    return prepared[row * SLICES + index];
}

fn factor_dot(w: Factors, x: Digits) -> i32 {
    return 256 * byte_dot(w, x.coarse) + byte_dot(w, x.fine);
}

fn byte_dot(a: vec4u, b: vec4u) -> i32 {
    return dot4I8Packed(a.x, b.x) + dot4I8Packed(a.y, b.y) + dot4I8Packed(a.z, b.z) + dot4I8Packed(a.w, b.w);
}
