fn half_of(block: u32, slice: u32, half: u32) -> Half {
    let group = bytes_from(GROUPS, block, 2u * slice + half);
    let line = halves(SCALES, block) * vec2f(f32(group & 15u), -f32((group >> 4u) & 15u));
    return Half(half_bits(LOW, block, 2u, 32u, slice, half), line.x, line.y);
}
