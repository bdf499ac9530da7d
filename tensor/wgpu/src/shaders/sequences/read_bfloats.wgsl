fn PAGES_quad(row: u32, quad: u32) -> vec4f {
    let words = PAGES[row * PAGES_UNITS + quad];
    return bitcast<vec4f>((words.xxyy << vec4u(16u, 0u, 16u, 0u)) & vec4u(0xffff0000u));
}
