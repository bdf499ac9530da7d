// Where a token's recurrent state comes from and goes to.

fn loads_from(token: u32) -> i32 {
    return slots(2u * token);
}

fn saves_to(token: u32) -> i32 {
    return slots(2u * token + 1u);
}

// Whether a token belongs to the sequence that starts at `first`. None does unless one starts there.
fn continues(first: u32, token: u32) -> bool {
    return token < tokens() && (loads_from(min(token, tokens() - 1u)) == -1) == (token != first);
}
