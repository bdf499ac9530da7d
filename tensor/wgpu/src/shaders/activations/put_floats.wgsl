fn row_factor(row: u32, norm: f32, thread: u32) -> f32 {
    return norm;
}

fn put_slice(row: u32, index: u32, low: mat4x4f, high: mat4x4f) {
    for (var quad = 0u; quad < 4u; quad++) {
        prepared[(row * SLICES + index) * 8u + quad] = low[quad];
        prepared[(row * SLICES + index) * 8u + 4u + quad] = high[quad];
    }
}
