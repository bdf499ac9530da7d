// A thread for each element of the result. The kernel defines `element`.

fn run(at: vec3u, thread: u32) {
    let index = at.x * THREADS + thread;
    if index < len() {
        put_result(index, Result(element(index)));
    }
}
