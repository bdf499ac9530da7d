fn half_of(block: u32, slice: u32, half: u32) -> Half {
    let sub_scale = bits(SUB_SCALES_HIGH, block, 2u, 1u, slice) * 16u + bits(SUB_SCALES_LOW, block, 4u, 1u, slice);
    let scale = halves(SCALE, block).x * (f32(sub_scale) - 32.0);
    return Half(looked_up(VALUES, half_bits(CODES, block, 4u, 16u, slice, half)), scale, 0.0);
}
