fn half_of(block: u32, slice: u32, half: u32) -> Half {
    let scale = halves(SCALE, block).x;
    let high = spread(bytes_from(HIGH, block, 0u) >> (16u * half));
    return Half(high * 16u + half_bits(LOW, block, 4u, 16u, slice, half), scale, -16.0 * scale);
}
