// A workgroup for each row. Each round finds the best element that ranks after the last one found.

fn run(at: vec3u, thread: u32) {
    var last = vec2u();
    for (var place = 0u; place < PLACES; place++) {
        var own = vec2u();
        for (var column = thread; column < WIDTH; column += THREADS) {
            let candidate = vec2u(rank(x(at.x * WIDTH + column)), column);
            if (place == 0u || precedes(last, candidate)) && precedes(candidate, own) {
                own = candidate;
            }
        }
        last = workgroup_best(own, thread);
        if thread == 0u {
            put_result(at.x * PLACES + place, i32(last.y));
        }
    }
}
