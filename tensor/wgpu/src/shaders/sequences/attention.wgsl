// Flash attention over pages. A workgroup takes `TILE` queries that share a KV head, and every `splits()`th run
// of `THREADS` positions. For a run, each thread first scores one position against all the queries, and then sums
// four columns of the values for some of them. It leaves, for each query, those sums, its highest score and the
// total of its weights, which `fold.wgsl` joins.

const TEAMS = THREADS / COLUMNS;
const OWNED = (TILE + TEAMS - 1u) / TEAMS;

var<workgroup> query_tile: array<vec4f, TILE * KEY_QUADS>;
var<workgroup> scores: array<f32, TILE * THREADS>;
var<workgroup> peaks: array<f32, TILE>;
// What the sums so far are multiplied by, now that the peak has risen.
var<workgroup> decays: array<f32, TILE>;
var<workgroup> stored_rows: array<u32, THREADS>;

// Queries are numbered by token, and then by head within the group. This is the sequence, start and end of one.
fn span_of(query: u32) -> vec3u {
    let first = min(query / GROUP, tokens() - 1u) * 3u;
    return vec3u(vec3i(spans(first), spans(first + 1u), spans(first + 2u)));
}

fn row_of(query: u32, kv_head: u32) -> u32 {
    return (query / GROUP * KV_HEADS + kv_head) * GROUP + query % GROUP;
}

fn load_queries(first: u32, count: u32, kv_head: u32, thread: u32) {
    for (var index = thread; index < TILE * KEY_QUADS; index += THREADS) {
        let row = row_of(first + min(index / KEY_QUADS, count - 1u), kv_head);
        var quad = vec4f();
        for (var part = 0u; part < 4u; part++) {
            let column = index % KEY_QUADS * 4u + part;
            quad[part] = select(0.0, queries(row * KEY_DIM + min(column, KEY_DIM - 1u)), column < KEY_DIM);
        }
        query_tile[index] = quad * scale();
    }
}

// Scores a position for the queries in `seen_by`, which has a bit for each.
fn score(stored_row: u32, seen_by: u32, thread: u32) {
    var sums: array<f32, TILE>;
    for (var quad = 0u; quad < KEY_QUADS && seen_by != 0u; quad++) {
        let key = keys_quad(stored_row, quad);
        for (var query = 0u; query < TILE; query++) {
            sums[query] += dot(query_tile[query * KEY_QUADS + quad], key);
        }
    }
    for (var query = 0u; query < TILE; query++) {
        var capped = sums[query];
        if CAPPED {
            capped = soft_cap() * safe_tanh(capped / soft_cap());
        }
        scores[query * THREADS + thread] = select(-LARGEST, capped, ((seen_by >> query) & 1u) != 0u);
    }
}

// Turns the scores of the first `len` positions into weights.
fn weigh(len: u32, seen_by: u32, thread: u32) {
    if thread < TILE {
        var peak = peaks[thread];
        for (var position = 0u; position < len; position++) {
            peak = max(peak, scores[thread * THREADS + position]);
        }
        decays[thread] = exp(max(peaks[thread] - peak, -100.0));
        peaks[thread] = peak;
    }
    workgroupBarrier();
    for (var query = 0u; query < TILE; query++) {
        let weight = exp(scores[query * THREADS + thread] - peaks[query]);
        scores[query * THREADS + thread] = select(0.0, weight, ((seen_by >> query) & 1u) != 0u);
    }
}

fn run(at: vec3u, thread: u32) {
    let kv_head = at.y;
    let first = at.z * TILE;
    let count = min(TILE, tokens() * GROUP - first);
    let column = min(thread % COLUMNS, VALUE_QUADS - 1u);
    let first_owned = thread / COLUMNS * OWNED;
    load_queries(first, count, kv_head, thread);
    if thread < TILE {
        peaks[thread] = -LARGEST;
    }
    workgroupBarrier();

    var sums: array<vec4f, OWNED>;
    var totals: array<f32, OWNED>;
    // A ragged batch may have several sequences in one tile.
    for (var next = 0u; next < count;) {
        let begin = next;
        var span = span_of(first + begin);
        for (; next < count && span_of(first + next).x == span.x; next++) {
            span = vec3u(span.x, min(span.y, span_of(first + next).y), max(span.z, span_of(first + next).z));
        }
        for (var start = span.y + at.x * THREADS; start < span.z; start += splits() * THREADS) {
            let position = start + thread;
            var seen_by = 0u;
            for (var query = begin; query < next; query++) {
                let own = span_of(first + query);
                let is_seen = position >= own.y && position < own.z && is_selected((first + query) / GROUP, position);
                seen_by |= u32(is_seen) << query;
            }
            // An entry of the table that no query reaches may hold anything.
            var stored_row = 0u;
            if seen_by != 0u {
                let page = u32(page_table(span.x * table_width() + position / PAGE_LEN));
                stored_row = (page * KV_HEADS + kv_head) * PAGE_LEN + position % PAGE_LEN;
            }
            stored_rows[thread] = stored_row;
            score(stored_row, seen_by, thread);
            workgroupBarrier();
            let len = min(THREADS, span.z - start);
            weigh(len, seen_by, thread);
            workgroupBarrier();

            for (var owned = 0u; owned < OWNED; owned++) {
                let decay = decays[min(first_owned + owned, TILE - 1u)];
                sums[owned] *= decay;
                totals[owned] *= decay;
            }
            for (var index = 0u; index < len; index++) {
                let value = values_quad(stored_rows[index], column);
                for (var owned = 0u; owned < OWNED; owned++) {
                    // A slot that a query does not see may hold NaN.
                    let weight = scores[min(first_owned + owned, TILE - 1u) * THREADS + index];
                    sums[owned] += select(weight * value, vec4f(), magnitude_bits(weight) == 0u);
                    totals[owned] += weight;
                }
            }
            workgroupBarrier();
        }
    }

    for (var owned = 0u; owned < OWNED; owned++) {
        let query = first_owned + owned;
        if query < count && thread % COLUMNS < VALUE_QUADS {
            let record = (row_of(first + query, kv_head) * splits() + at.x) * (VALUE_QUADS + 1u);
            partials[record + 1u + column] = sums[owned];
            if column == 0u {
                partials[record] = vec4f(peaks[query], totals[owned], 0.0, 0.0);
            }
        }
    }
}
