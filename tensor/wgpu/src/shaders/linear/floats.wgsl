// Levels as floats, for weights that are not quantised.

alias Levels = mat4x4f;

struct Slice { low: Levels, high: Levels, scale: vec2f, base: vec2f }

fn widened(levels: Levels) -> mat4x4f {
    return levels;
}
