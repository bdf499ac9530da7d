fn PAGES_quad(row: u32, quad: u32) -> vec4f {
    let words = PAGES[row * PAGES_UNITS + quad];
    return vec4f(unpack2x16float(words.x), unpack2x16float(words.y));
}
