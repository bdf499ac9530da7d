// Whether the mask of sparse attention lets a token see a position.
fn is_selected(token: u32, position: u32) -> bool {
    let block = position / BLOCK_LEN;
    return ((u32(mask(token * MASK_WORDS + block / 32u)) >> (block % 32u)) & 1u) != 0u;
}
