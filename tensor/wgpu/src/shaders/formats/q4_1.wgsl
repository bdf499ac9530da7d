fn half_of(block: u32, slice: u32, half: u32) -> Half {
    let line = halves(SCALES, block);
    return Half(half_bits(LOW, block, 4u, 16u, slice, half), line.x, line.y);
}
