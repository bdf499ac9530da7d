fn half_of(block: u32, slice: u32, half: u32) -> Half {
    let group = 2u * slice + half;
    let sub_scale = bits(SUB_SCALES_HIGH, block, 2u, 4u, group) * 16u + bits(SUB_SCALES_LOW, block, 4u, 8u, group);
    let scale = halves(SCALE, block).x * (f32(sub_scale) - 32.0);
    let high = half_bits(HIGH, block, 1u, 32u, slice, half);
    return Half(high * 4u + half_bits(LOW, block, 2u, 32u, slice, half), scale, -4.0 * scale);
}
