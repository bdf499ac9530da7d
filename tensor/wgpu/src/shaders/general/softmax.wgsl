// A workgroup for each row.

fn run(at: vec3u, thread: u32) {
    let first = at.x * width();
    var own = -infinity();
    for (var column = thread; column < width(); column += THREADS) {
        own = larger(own, x(first + column));
    }
    let peak = bitcast<f32>(workgroup_best(vec2u(rank(own), bitcast<u32>(own)), thread).y);
    var total = 0.0;
    for (var column = thread; column < width(); column += THREADS) {
        total += exp(x(first + column) - peak);
    }
    total = workgroup_sum(vec4f(total), thread).x;
    for (var index = first + thread; index < first + width(); index += THREADS) {
        put_result(index, exp(x(index) - peak) / total);
    }
}
