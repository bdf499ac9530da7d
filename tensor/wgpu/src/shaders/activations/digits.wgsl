// Sixteen activations, each `256 * coarse + fine`. In one byte, an outlier would wipe out the rest of its slice.
struct Digits { coarse: vec4u, fine: vec4u }

// A slice of a token's row, with the sum of each half.
struct Activations { low: Digits, high: Digits, sums: vec2f, scale: f32 }
