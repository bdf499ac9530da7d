fn half_of(block: u32, slice: u32, half: u32) -> Half {
    let sub_scale = bitcast<i32>(bytes_from(SUB_SCALES, block, 2u * slice) << (24u - 8u * half)) >> 24u;
    let scale = halves(SCALE, block).x * f32(sub_scale);
    let high = half_bits(HIGH, block, 2u, 32u, slice, half);
    return Half(high * 16u + half_bits(LOW, block, 4u, 64u, slice, half), scale, -32.0 * scale);
}
