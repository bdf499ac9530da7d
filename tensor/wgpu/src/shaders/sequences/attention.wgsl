// Flash attention over pages. A workgroup takes `TILE` queries that share a KV head, and every `splits()`th run
// of `THREADS` positions. For a run, each thread first scores one position against all the queries, and then sums
// four columns of the values for some of them.

const TEAMS = THREADS / COLUMNS;
const OWNED = (TILE + TEAMS - 1u) / TEAMS;

var<workgroup> query_tile: array<vec4f, TILE * KEY_QUADS>;
var<workgroup> scores: array<f32, TILE * THREADS>;
var<workgroup> peaks: array<f32, TILE>;
// What the sums so far are multiplied by, now that the peak has risen.
var<workgroup> decays: array<f32, TILE>;
var<workgroup> stored_rows: array<u32, THREADS>;

fn load_queries(first: u32, count: u32, kv_head: u32, thread: u32) {
    for (var index = thread; index < TILE * KEY_QUADS; index += THREADS) {
        let row = row_of(first + min(index / KEY_QUADS, count - 1u), kv_head);
        query_tile[index] = query_quad(row, index % KEY_QUADS);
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
        scores[query * THREADS + thread] = select(-LARGEST, capped(sums[query]), ((seen_by >> query) & 1u) != 0u);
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
    for (var next = 0u; next < count;) {
        let stretch = stretch_from(first, next, count);
        next = stretch.next;
        for (var start = stretch.start + at.x * THREADS; start < stretch.end; start += splits() * THREADS) {
            let seen_by = seers(first, stretch, start + thread);
            let stored_row = stored_row_of(stretch.sequence, kv_head, start + thread, seen_by);
            stored_rows[thread] = stored_row;
            score(stored_row, seen_by, thread);
            workgroupBarrier();
            let len = min(THREADS, stretch.end - start);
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
            put_partial(row_of(first + query, kv_head), at.x, column, sums[owned], peaks[query], totals[owned]);
        }
    }
}
