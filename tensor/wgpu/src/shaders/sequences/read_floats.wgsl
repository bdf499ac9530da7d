fn PAGES_quad(row: u32, quad: u32) -> vec4f {
    return PAGES[row * PAGES_UNITS + quad];
}
