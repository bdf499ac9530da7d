fn half_of(block: u32, slice: u32, half: u32) -> Half {
    // The listed values are doubled. A scale has no sign, and its NaN is zero.
    let code = bytes_from(SCALES, block, 2u * slice + half) & 255u;
    let scale = select(e4m3_magnitudes(vec4u(code)).x / 2.0, 0.0, code == 127u);
    let both = sixteen_bytes(CODES, block, 16u * slice);
    let words = select(both.xyxy, both.zwzw, half == 1u);
    return Half(looked_up(VALUES, (words >> vec4u(0u, 0u, 4u, 4u)) & vec4u(15u * ONES)), scale, 0.0);
}
