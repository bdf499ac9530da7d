// A thread takes one column of a head's matrix through one sequence, and keeps it in registers. Unless it
// `CORRECTS` a value by what its key recalls, this is the selective scan.

const QUADS = (KEY_DIM + 3u) / 4u;

// The places of four elements of a key, and 1 for each that is not past its end.
fn places(quad: u32) -> vec4u {
    return min(4u * quad + vec4u(0u, 1u, 2u, 3u), vec4u(KEY_DIM - 1u));
}

fn present(quad: u32) -> vec4f {
    return vec4f(4u * quad + vec4u(0u, 1u, 2u, 3u) < vec4u(KEY_DIM));
}

fn key_quad(first: u32, quad: u32) -> vec4f {
    let at = first + places(quad);
    return vec4f(keys(at.x), keys(at.y), keys(at.z), keys(at.w)) * present(quad);
}

fn state_places(slot: i32, head: u32, column: u32, quad: u32) -> vec4u {
    return ((u32(slot) * HEADS + head) * KEY_DIM + places(quad)) * VALUE_DIM + column;
}

fn run(at: vec3u, thread: u32) {
    let index = at.x * THREADS + thread;
    let head = index / VALUE_DIM;
    let column = index % VALUE_DIM;
    if head >= HEADS {
        return;
    }
    var memory: array<vec4f, QUADS>;
    if loads_from(at.y) >= 0 {
        for (var quad = 0u; quad < QUADS; quad++) {
            let held = state_places(loads_from(at.y), head, column, quad);
            memory[quad] = vec4f(state[held.x], state[held.y], state[held.z], state[held.w]) * present(quad);
        }
    }
    for (var token = at.y; continues(at.y, token); token++) {
        let row = token * HEADS + head;
        let first = row / GROUP * KEY_DIM;
        let decay = exp(log_decays(row));
        var recalled = 0.0;
        for (var quad = 0u; quad < QUADS && CORRECTS; quad++) {
            recalled += dot(memory[quad], key_quad(first, quad));
        }
        let change = strengths(row) * (values(row * VALUE_DIM + column) - decay * recalled);
        var answer = 0.0;
        for (var quad = 0u; quad < QUADS; quad++) {
            memory[quad] = decay * memory[quad] + change * key_quad(first, quad);
            let asked = first + places(quad);
            answer += dot(memory[quad], vec4f(queries(asked.x), queries(asked.y), queries(asked.z), queries(asked.w)));
        }
        put_result(row * VALUE_DIM + column, answer);
        if saves_to(token) >= 0 {
            for (var quad = 0u; quad < QUADS; quad++) {
                // Backwards, so that the last element outlives the padding that shares its place.
                let held = state_places(saves_to(token), head, column, quad);
                state[held.w] = memory[quad].w;
                state[held.z] = memory[quad].z;
                state[held.y] = memory[quad].y;
                state[held.x] = memory[quad].x;
            }
        }
    }
}
