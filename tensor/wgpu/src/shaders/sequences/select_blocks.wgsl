// A workgroup takes one token. It ranks the whole blocks by score, finds the rank of the last one that is kept a bit
// at a time, and then how many of the blocks with that very rank there is room for.

fn score(token: u32, stored_row: u32) -> f32 {
    var sum = 0.0;
    for (var head = 0u; head < HEADS; head++) {
        let query = (token * HEADS + head) * KEY_DIM;
        var product = 0.0;
        for (var column = 0u; column < KEY_DIM; column += 4u) {
            let key = keys_quad(stored_row, column / 4u);
            for (var part = 0u; part < min(4u, KEY_DIM - column); part++) {
                product += queries(query + column + part) * key[part];
            }
        }
        sum += max(product, 0.0);
    }
    return sum;
}

// Whether a block is above the `least` rank, or has it and comes before the index `cut`.
fn is_kept(token: u32, index: u32, least: u32, cut: u32) -> bool {
    let own = ranks[token * 32u * MASK_WORDS + index];
    return own > least || (own == least && index < cut);
}

fn count_kept(token: u32, whole: u32, least: u32, cut: u32, thread: u32) -> u32 {
    var count = 0.0;
    for (var index = thread; index < whole; index += THREADS) {
        count += f32(is_kept(token, index, least, cut));
    }
    return u32(workgroup_sum(vec4f(count), thread).x);
}

fn run(at: vec3u, thread: u32) {
    let token = at.x;
    let span = vec3u(vec3i(spans(3u * token), spans(3u * token + 1u), spans(3u * token + 2u)));
    let first = span.y / BLOCK_LEN;
    let whole = span.z / BLOCK_LEN - first;
    for (var index = thread; index < whole; index += THREADS) {
        let position = (first + index + 1u) * BLOCK_LEN - 1u;
        let page = u32(page_table(span.x * table_width() + position / PAGE_LEN));
        ranks[token * 32u * MASK_WORDS + index] = rank(score(token, page * PAGE_LEN + position % PAGE_LEN));
    }
    storageBarrier();

    var least = 0u;
    for (var bit = 1u << 31u; bit > 0u; bit /= 2u) {
        least |= select(0u, bit, count_kept(token, whole, least | bit, whole, thread) >= KEPT);
    }
    var cut = 0u;
    for (var bit = TOP_BIT; bit > 0u; bit /= 2u) {
        cut |= select(0u, bit, count_kept(token, whole, least, cut | bit, thread) <= KEPT);
    }
    for (var word = thread; word < MASK_WORDS; word += THREADS) {
        var bits = 0u;
        for (var bit = 0u; bit < 32u; bit++) {
            // This wraps around for a block before the first.
            let index = 32u * word + bit - first;
            let is_begun = index == whole && span.z % BLOCK_LEN > 0u;
            bits |= u32(is_begun || (index < whole && is_kept(token, index, least, cut))) << bit;
        }
        put_result(token * MASK_WORDS + word, i32(bits));
    }
}
