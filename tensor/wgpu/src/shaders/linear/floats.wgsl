// Levels as floats, for weights that are not quantised and the activations that meet them.

alias Levels = mat4x4f;
alias Digits = mat4x4f;

struct Slice { low: Levels, high: Levels, scale: vec2f, base: vec2f }
struct Activations { low: Digits, high: Digits, sums: vec2f, scale: f32 }

fn widened(levels: Levels) -> mat4x4f {
    return levels;
}

fn widened_digits(digits: Digits) -> mat4x4f {
    return digits;
}

fn activations_of(low: mat4x4f, high: mat4x4f) -> Activations {
    return Activations(low, high, vec2f(), 1.0);
}
