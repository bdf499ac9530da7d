// The magnitudes of the F8_E4M3 codes in the lowest bytes. A driver may flush subnormals, so none is made.
fn e4m3_magnitudes(codes: vec4u) -> vec4f {
    let normal = bitcast<vec4f>(((codes & vec4u(127u)) + 120u * 8u) << vec4u(20u));
    // The second is less only where the exponent is zero, and is then the code's value.
    return min(normal, 2.0 * normal - 1.0 / 64.0);
}
