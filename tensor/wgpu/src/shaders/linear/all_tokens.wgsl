// A lone matrix takes every token.

fn member_count(matrix: u32) -> u32 {
    return tokens();
}

fn member(matrix: u32, index: u32) -> u32 {
    return index;
}
