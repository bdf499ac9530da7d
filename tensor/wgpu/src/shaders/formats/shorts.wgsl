// F16 and BF16.

fn quad_of(words: vec2u) -> vec4f {
    let truncated = bitcast<vec4f>((words.xxyy << vec4u(16u, 0u, 16u, 0u)) & vec4u(0xffff0000u));
    return select(vec4f(unpack2x16float(words.x), unpack2x16float(words.y)), truncated, TRUNCATED);
}

fn half_of(block: u32, slice: u32, half: u32) -> Half {
    let first = sixteen_bytes(LEVELS, block, 32u * half);
    let second = sixteen_bytes(LEVELS, block, 32u * half + 16u);
    return Half(Levels(quad_of(first.xy), quad_of(first.zw), quad_of(second.xy), quad_of(second.zw)), 1.0, 0.0);
}
