// Folds an axis. If it is `LONG` a workgroup shares each result, and otherwise a thread has one.
// The smallest element is found as minus the largest of the negated ones.

fn run(at: vec3u, thread: u32) {
    let index = select(at.x * THREADS + thread, at.x, LONG);
    if index >= len() {
        return;
    }
    let first = index / inner() * inner() * folded() + index % inner();
    var own = select(-infinity(), 0.0, ADDS);
    for (var term = select(0u, thread, LONG); term < folded(); term += select(1u, THREADS, LONG)) {
        let next = direction() * x(first + term * inner());
        own = select(larger(own, next), own + next, ADDS);
    }
    if LONG && ADDS {
        own = workgroup_sum(vec4f(own), thread).x;
    } else if LONG {
        own = bitcast<f32>(workgroup_best(vec2u(rank(own), bitcast<u32>(own)), thread).y);
    }
    if !LONG || thread == 0u {
        put_result(index, select(direction() * own, own / f32(folded()), AVERAGES));
    }
}
