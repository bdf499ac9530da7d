// An expert's matrix takes the tokens that `group.wgsl` listed.

fn member_count(matrix: u32) -> u32 {
    return lists[matrix * LIST_LEN];
}

fn member(matrix: u32, index: u32) -> u32 {
    return lists[matrix * LIST_LEN + 1u + index];
}
