// F32, and I32 as numbers.

fn quad_of(block: u32, offset: u32) -> vec4f {
    let words = sixteen_bytes(LEVELS, block, offset);
    return select(bitcast<vec4f>(words), vec4f(bitcast<vec4i>(words)), INTEGERS);
}

fn half_of(block: u32, slice: u32, half: u32) -> Half {
    let at = 64u * half + vec4u(0u, 16u, 32u, 48u);
    return Half(Levels(quad_of(block, at.x), quad_of(block, at.y), quad_of(block, at.z), quad_of(block, at.w)), 1.0, 0.0);
}
