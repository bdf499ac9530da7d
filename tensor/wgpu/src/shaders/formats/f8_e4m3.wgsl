fn quad_of(word: u32) -> vec4f {
    let codes = vec4u(word) >> vec4u(0u, 8u, 16u, 24u);
    let magnitudes = bitcast<vec4u>(e4m3_magnitudes(codes));
    let positive = select(magnitudes, vec4u(0x7fc00000u), (codes & vec4u(127u)) == vec4u(127u));
    return bitcast<vec4f>(positive | ((codes & vec4u(128u)) << vec4u(24u)));
}

fn half_of(block: u32, slice: u32, half: u32) -> Half {
    let words = sixteen_bytes(CODES, block, 16u * half);
    return Half(Levels(quad_of(words.x), quad_of(words.y), quad_of(words.z), quad_of(words.w)), 1.0, 0.0);
}
