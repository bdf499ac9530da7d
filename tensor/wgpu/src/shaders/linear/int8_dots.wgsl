// Multiplies levels four at a time, as they are.

alias Factors = vec4u;
alias TokenFactors = Digits;

fn factors(levels: Levels) -> Factors {
    return levels;
}

fn token_factors(digits: Digits) -> TokenFactors {
    return digits;
}

fn factor_dot(w: Factors, x: TokenFactors) -> i32 {
    return 256 * byte_dot(w, x.coarse) + byte_dot(w, x.fine);
}

fn byte_dot(a: Levels, b: Levels) -> i32 {
    return dot4I8Packed(a.x, b.x) + dot4I8Packed(a.y, b.y) + dot4I8Packed(a.z, b.z) + dot4I8Packed(a.w, b.w);
}
