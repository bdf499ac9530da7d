fn half_of(block: u32, slice: u32, half: u32) -> Half {
    let scale = halves(SCALE, block).x;
    let quads = (vec4u(bytes_from(LOW, block, 8u * slice + 4u * half)) >> vec4u(0u, 8u, 16u, 24u)) & vec4u(255u);
    // Pair `i` of a byte moves up by `6 * i` bits, to the foot of byte `i`.
    let nibbles = quads | (quads << vec4u(12u));
    return Half((nibbles | (nibbles << vec4u(6u))) & vec4u(3u * ONES), scale, -scale);
}
