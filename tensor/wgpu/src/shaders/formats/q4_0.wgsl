fn half_of(block: u32, slice: u32, half: u32) -> Half {
    let scale = halves(SCALE, block).x;
    return Half(half_bits(LOW, block, 4u, 16u, slice, half), scale, -8.0 * scale);
}
