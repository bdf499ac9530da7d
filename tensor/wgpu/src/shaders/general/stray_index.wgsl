// Records the earliest node that is given an index out of range. Zero means that there is none.

fn run(at: vec3u, thread: u32) {
    let index = at.x * THREADS + thread;
    if index < len() && u32(indices(index)) >= limit() {
        atomicMax(&fault[0], ~NODE);
    }
}
