// A workgroup for each row of an RMS norm or a layer norm.

fn run(at: vec3u, thread: u32) {
    let first = at.x * width();
    var mean = 0.0;
    if CENTRED {
        for (var column = thread; column < width(); column += THREADS) {
            mean += x(first + column);
        }
        mean = workgroup_sum(vec4f(mean), thread).x / f32(width());
    }
    var squares = 0.0;
    for (var column = thread; column < width(); column += THREADS) {
        let centred = x(first + column) - mean;
        squares += centred * centred;
    }
    let factor = inverseSqrt(workgroup_sum(vec4f(squares), thread).x / f32(width()) + epsilon());
    for (var index = first + thread; index < first + width(); index += THREADS) {
        put_result(index, (x(index) - mean) * factor * weight(index) + select(0.0, bias(index), CENTRED));
    }
}
