// A thread takes one channel through one sequence.

fn run(at: vec3u, thread: u32) {
    let channel = at.x * THREADS + thread;
    if channel >= CHANNELS {
        return;
    }
    var recent: array<f32, TAPS>;
    for (var tap = 0u; tap + 1u < TAPS && loads_from(at.y) >= 0; tap++) {
        recent[tap] = state[(u32(loads_from(at.y)) * (TAPS - 1u) + tap) * CHANNELS + channel];
    }
    for (var token = at.y; continues(at.y, token); token++) {
        recent[TAPS - 1u] = x(token * CHANNELS + channel);
        var sum = 0.0;
        for (var tap = 0u; tap < TAPS; tap++) {
            sum += recent[tap] * weight(channel * TAPS + tap);
        }
        put_result(token * CHANNELS + channel, sum);
        for (var tap = 0u; tap + 1u < TAPS; tap++) {
            recent[tap] = recent[tap + 1u];
            if saves_to(token) >= 0 {
                state[(u32(saves_to(token)) * (TAPS - 1u) + tap) * CHANNELS + channel] = recent[tap];
            }
        }
    }
}
