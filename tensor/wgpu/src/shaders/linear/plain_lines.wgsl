// Kernels multiply lines in quads. Here those are four rows, and something may be added to each result.

fn line_slice(matrix: u32, quad: u32, line: u32, index: u32) -> Slice {
    return weight_slice(matrix * ROWS + 4u * quad + line, index);
}

// Whether the piece holds any row of `len` quads.
fn holds_any(matrix: u32, quad: u32, len: u32) -> bool {
    let row = matrix * ROWS + 4u * quad;
    return row + 4u * len > first_row() && row < end_row();
}

fn store(token: u32, matrix: u32, quad: u32, sums: vec4f) {
    for (var line = 0u; line < 4u; line++) {
        let output = 4u * quad + line;
        if output < OUTPUTS && holds(matrix * ROWS + output) {
            put_result(token * OUTPUTS + output, sums[line] + addend(token * OUTPUTS + output));
        }
    }
}
