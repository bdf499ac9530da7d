// A thread for each item. The kernel defines `item`.

fn run(at: vec3u, thread: u32) {
    let index = at.x * THREADS + thread;
    if index < len() {
        item(index);
    }
}
