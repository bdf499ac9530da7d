// Cuts a matmul's input into slices, a thread for each. Zeros fill the last of a row.

fn half_at(token: u32, first: u32) -> mat4x4f {
    var values = mat4x4f();
    for (var index = 0u; index < 16u; index++) {
        if WIDTH % 32u == 0u || first + index < WIDTH {
            values[index / 4u][index % 4u] = x(token * WIDTH + first + index);
        }
    }
    return values;
}

fn run(at: vec3u, thread: u32) {
    let index = at.x * THREADS + thread;
    if index < len() {
        let first = index % SLICES * 32u;
        quantised[index] = activations_of(half_at(index / SLICES, first), half_at(index / SLICES, first + 16u));
    }
}
