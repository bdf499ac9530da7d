fn half_of(block: u32, slice: u32, half: u32) -> Half {
    let line = slice_line(sixteen_bytes(GROUPS, block, 0u), slice);
    return Half(half_bits(LOW, block, 4u, 32u, slice, half), line.x, line.y);
}
