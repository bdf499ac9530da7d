// A quad of lines is two rows of the gate, and the same two of `up`. Each weight is one piece.

fn line_slice(matrix: u32, quad: u32, line: u32, index: u32) -> Slice {
    let row = matrix * ROWS + 2u * quad + line % 2u;
    if line < 2u {
        return weight_slice(row, index);
    }
    return weight_slice_up(row + UP_START, index);
}

fn holds_any(matrix: u32, quad: u32, len: u32) -> bool {
    return true;
}

fn store(token: u32, matrix: u32, quad: u32, sums: vec4f) {
    for (var line = 0u; line < 2u; line++) {
        let output = 2u * quad + line;
        if output < OUTPUTS {
            put_result(token * OUTPUTS + output, apply(sums[line], sums[line + 2u]));
        }
    }
}
