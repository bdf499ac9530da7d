// What both attention kernels know of queries. Those of a KV head are numbered by token, and then by head.
// Each leaves, for a query, its sums, its highest score and the total of its weights, which `fold.wgsl` joins.

// The sequence, start and end of a query.
fn span_of(query: u32) -> vec3u {
    let first = min(query / GROUP, tokens() - 1u) * 3u;
    return vec3u(vec3i(spans(first), spans(first + 1u), spans(first + 2u)));
}

fn row_of(query: u32, kv_head: u32) -> u32 {
    return (query / GROUP * KV_HEADS + kv_head) * GROUP + query % GROUP;
}

// Four elements, scaled, with zeros past the end.
fn query_quad(row: u32, quad: u32) -> vec4f {
    var values = vec4f();
    for (var part = 0u; part < 4u; part++) {
        let column = quad * 4u + part;
        values[part] = select(0.0, queries(row * KEY_DIM + min(column, KEY_DIM - 1u)), column < KEY_DIM);
    }
    return values * scale();
}

// A ragged batch may have several sequences in one tile. These queries of a tile are of one, and see these positions.
struct Stretch { begin: u32, next: u32, sequence: u32, start: u32, end: u32 }

fn stretch_from(first: u32, begin: u32, count: u32) -> Stretch {
    var span = span_of(first + begin);
    var next = begin;
    for (; next < count && span_of(first + next).x == span.x; next++) {
        span = vec3u(span.x, min(span.y, span_of(first + next).y), max(span.z, span_of(first + next).z));
    }
    return Stretch(begin, next, span.x, span.y, span.z);
}

// A bit for each query of the tile that sees a position.
fn seers(first: u32, stretch: Stretch, position: u32) -> u32 {
    var seen_by = 0u;
    for (var query = stretch.begin; query < stretch.next; query++) {
        let own = span_of(first + query);
        let is_seen = position >= own.y && position < own.z && is_selected((first + query) / GROUP, position);
        seen_by |= u32(is_seen) << query;
    }
    return seen_by;
}

// An entry of the table that no query reaches may hold anything.
fn stored_row_of(sequence: u32, kv_head: u32, position: u32, seen_by: u32) -> u32 {
    if seen_by == 0u {
        return 0u;
    }
    let page = u32(page_table(sequence * table_width() + position / PAGE_LEN));
    return (page * KV_HEADS + kv_head) * PAGE_LEN + position % PAGE_LEN;
}

fn capped(score: f32) -> f32 {
    if CAPPED {
        return soft_cap() * safe_tanh(score / soft_cap());
    }
    return score;
}

fn put_partial(row: u32, split: u32, column: u32, sums: vec4f, peak: f32, total: f32) {
    let record = (row * splits() + split) * (VALUE_QUADS + 1u);
    partials[record + 1u + column] = sums;
    if column == 0u {
        partials[record] = vec4f(peak, total, 0.0, 0.0);
    }
}
