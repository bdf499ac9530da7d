fn half_of(block: u32, slice: u32, half: u32) -> Half {
    return Half(looked_up(VALUES, half_bits(CODES, block, 4u, 16u, slice, half)), halves(SCALE, block).x, 0.0);
}
