fn half_of(block: u32, slice: u32, half: u32) -> Half {
    // The second form is that of the two subnormal powers.
    let exponent = i32(bytes_from(SCALE, block, 0u) & 255u);
    let scale = bitcast<f32>(max((exponent - 1) << 23u, (exponent + 1) << 21u));
    return Half(looked_up(VALUES, half_bits(CODES, block, 4u, 16u, slice, half)), scale, 0.0);
}
