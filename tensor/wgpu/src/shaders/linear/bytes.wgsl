// Levels as signed bytes, for quantised weights.

alias Levels = vec4u;

// Thirty-two values of a row, in halves.
struct Slice { low: Levels, high: Levels, scale: vec2f, base: vec2f }

fn widened(levels: Levels) -> mat4x4f {
    let words = bitcast<vec4i>(levels);
    let columns = mat4x4f(
        vec4f(words << vec4u(24u) >> vec4u(24u)),
        vec4f(words << vec4u(16u) >> vec4u(24u)),
        vec4f(words << vec4u(8u) >> vec4u(24u)),
        vec4f(words >> vec4u(24u)),
    );
    return transpose(columns);
}
