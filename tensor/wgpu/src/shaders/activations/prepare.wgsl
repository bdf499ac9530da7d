// A workgroup cuts a row of a matmul's input into slices, after any RMS norm. Zeros fill the last slice.

fn scaled_input(row: u32, column: u32) -> f32 {
    return x(row * WIDTH + column) * gain(row * WIDTH + column);
}

fn half_at(row: u32, first: u32) -> mat4x4f {
    var values = mat4x4f();
    for (var index = 0u; index < 16u; index++) {
        if WIDTH % 32u == 0u || first + index < WIDTH {
            values[index / 4u][index % 4u] = scaled_input(row, first + index);
        }
    }
    return values;
}

fn run(at: vec3u, thread: u32) {
    var norm = 1.0;
    if NORMED {
        var squares = 0.0;
        for (var column = thread; column < WIDTH; column += THREADS) {
            squares += x(at.x * WIDTH + column) * x(at.x * WIDTH + column);
        }
        norm = inverseSqrt(workgroup_sum(vec4f(squares), thread).x / f32(WIDTH) + epsilon());
    }
    let factor = row_factor(at.x, norm, thread);
    for (var index = thread; index < SLICES; index += THREADS) {
        put_slice(at.x, index, half_at(at.x, 32u * index) * factor, half_at(at.x, 32u * index + 16u) * factor);
    }
}
