// The nearest number of half precision, as bits. The built-in packing may round towards zero.
fn half_bits(x: f32) -> u32 {
    let magnitude = magnitude_bits(x);
    let normal = (magnitude - 0x38000000u + 0xfffu + ((magnitude >> 13u) & 1u)) >> 13u;
    let finite = select(min(normal, 0x7c00u), u32(round(abs(x) * 16777216.0)), magnitude < 0x38800000u);
    return select(finite, 0x7e00u, is_nan(x)) | ((bitcast<u32>(x) >> 16u) & 0x8000u);
}

// The same for the upper half of a float.
fn bfloat_bits(x: f32) -> u32 {
    let whole = bitcast<u32>(x);
    return select((whole + 0x7fffu + ((whole >> 16u) & 1u)) >> 16u, 0x7fc0u, is_nan(x));
}
