// Widens rows of a weight, a thread for each slice.

fn run(at: vec3u, thread: u32) {
    let index = at.x * THREADS + thread;
    if index >= len() {
        return;
    }
    let row = u32(row_of(index / SLICES));
    if !holds(row) {
        return;
    }
    let slice = weight_slice(row, index % SLICES);
    var levels = array(widened(slice.low), widened(slice.high));
    let first = index % SLICES * 32u;
    for (var item = 0u; item < min(32u, WIDTH - first); item++) {
        let half = item / 16u;
        let value = slice.scale[half] * levels[half][item / 4u % 4u][item % 4u] + slice.base[half];
        put_result(index / SLICES * WIDTH + first + item, value);
    }
}
