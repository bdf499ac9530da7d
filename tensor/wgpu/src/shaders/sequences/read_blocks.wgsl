// Four elements of a row of quantised `PAGES`, as `write_rows.wgsl` stores them.
fn PAGES_quad(row: u32, quad: u32) -> vec4f {
    let word = (row * PAGES_UNITS + quad / 8u) * (1u + PAGES_BITS);
    let packed = PAGES[word + 1u + quad % 8u * PAGES_BITS / 8u] >> (quad * PAGES_BITS % 8u);
    let levels = (vec4u(packed) >> vec4u(0u, 8u, 16u, 24u)) & vec4u((1u << PAGES_BITS) - 1u);
    return bitcast<f32>(PAGES[word]) * (vec4f(levels) - f32(1u << (PAGES_BITS - 1u)));
}
