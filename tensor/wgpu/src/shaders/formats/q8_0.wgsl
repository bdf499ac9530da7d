fn half_of(block: u32, slice: u32, half: u32) -> Half {
    return Half(sixteen_bytes(LEVELS, block, 16u * half), halves(SCALE, block).x, 0.0);
}
