// Levels as floats, for weights that are not quantised and the activations that meet them.

alias Levels = mat4x4f;

struct Slice { low: Levels, high: Levels, scale: vec2f, base: vec2f }

fn widened(levels: Levels) -> mat4x4f {
    return levels;
}

fn slice_of(low: mat4x4f, high: mat4x4f) -> Slice {
    return Slice(low, high, vec2f(1.0), vec2f());
}
