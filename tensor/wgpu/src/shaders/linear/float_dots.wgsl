// Multiplies levels as floats. `Narrow` may be half precision, which holds a weight's bytes and 11 bits of an
// activation. Sums never are.

alias Factors = mat4x4<Narrow>;
alias TokenFactors = Factors;

fn factors(levels: Levels) -> Factors {
    return Factors(widened(levels));
}

fn token_factors(digits: Digits) -> TokenFactors {
    return Factors(widened_digits(digits));
}

fn factor_dot(narrow_a: Factors, narrow_b: TokenFactors) -> f32 {
    let a = mat4x4f(narrow_a);
    let b = mat4x4f(narrow_b);
    return dot(a[0], b[0]) + dot(a[1], b[1]) + dot(a[2], b[2]) + dot(a[3], b[3]);
}
