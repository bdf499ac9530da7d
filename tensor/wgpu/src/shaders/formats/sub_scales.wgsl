// The scale and base of a slice of Q4_K or Q5_K. The first four have a byte for each; the rest have a nibble
// and those bytes' spare bits.
fn slice_line(groups: vec4u, slice: u32) -> vec2f {
    let bytes = groups.yzw >> vec3u(slice % 4u * 8u);
    let late = (vec2u(bytes.z, bytes.z >> 4u) & vec2u(15u)) | ((bytes.xy >> vec2u(2u)) & vec2u(48u));
    return unpack2x16float(groups.x) * vec2f(select(late, bytes.xy & vec2u(63u), slice < 4u)) * vec2f(1.0, -1.0);
}
