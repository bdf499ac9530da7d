fn half_of(block: u32, slice: u32, half: u32) -> Half {
    let scale = halves(SCALE, block).x;
    return Half(spread(bytes_from(LOW, block, 4u * slice + 2u * half)), 2.0 * scale, -scale);
}
