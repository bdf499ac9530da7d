// Flash attention for prefill, on cooperative matrices. A workgroup takes `TILE` queries that share a KV head,
// through runs of `RUN` positions. Heads are cut into parts of `RUN` columns, so that both products have one shape.
// Each subgroup makes a quarter of a product's columns.

const QUADS = RUN / 4u;
// The padding spreads a column over the banks of memory.
const STRIDE = RUN + 8u;
const STAGED_STRIDE = RUN + 4u;
const KEY_PARTS = (KEY_QUADS + QUADS - 1u) / QUADS;
const VALUE_PARTS = (VALUE_QUADS + QUADS - 1u) / QUADS;
const OWNED = TILE * QUADS / THREADS;
// It keeps small weights within the normal range of half precision.
const BOOST = 1024.0;

// Each part of the queries, then the weights, then a part of the keys or the values.
const WEIGHTS = KEY_PARTS * TILE * STRIDE;
const PAGE_TILE = WEIGHTS + TILE * STRIDE;
var<workgroup> tiles: array<Cell, (PAGE_TILE + RUN * STRIDE) / CELL>;
var<workgroup> staged: array<f32, TILE * STAGED_STRIDE>;
var<workgroup> peaks: array<f32, TILE>;
// What the sums so far are multiplied by, now that the peak has risen.
var<workgroup> decays: array<f32, TILE>;
var<workgroup> totals: array<f32, TILE>;
var<workgroup> stored_rows: array<u32, RUN>;
var<workgroup> seen_by: array<u32, RUN>;
var<private> products: array<Sums, DOWN * ACROSS>;

fn clear_products(zero: Sums) {
    for (var down = 0u; down < DOWN; down++) {
        for (var across = 0u; across < ACROSS; across++) {
            products[down * ACROSS + across] = zero;
        }
    }
}

fn own_column(across: u32) -> u32 {
    return (own_subgroup * ACROSS + across) * MATRIX;
}

fn add_product(left: u32, across: u32, right: Right) {
    for (var down = 0u; down < DOWN; down++) {
        let rows = left_by_rows(left + down * MATRIX * STRIDE);
        products[down * ACROSS + across] = coopMultiplyAdd(rows, right, products[down * ACROSS + across]);
    }
}

fn multiply_keys(part: u32) {
    for (var depth = 0u; depth < RUN; depth += MATRIX) {
        for (var across = 0u; across < ACROSS; across++) {
            let right = right_by_columns(PAGE_TILE + own_column(across) * STRIDE + depth);
            add_product(part * TILE * STRIDE + depth, across, right);
        }
    }
}

fn multiply_values() {
    for (var depth = 0u; depth < RUN; depth += MATRIX) {
        for (var across = 0u; across < ACROSS; across++) {
            let right = right_by_rows(PAGE_TILE + depth * STRIDE + own_column(across));
            add_product(WEIGHTS + depth, across, right);
        }
    }
}

fn stage_products() {
    for (var down = 0u; down < DOWN; down++) {
        for (var across = 0u; across < ACROSS; across++) {
            let first = down * MATRIX * STAGED_STRIDE + own_column(across);
            coopStoreT(products[down * ACROSS + across], &staged[first], STAGED_STRIDE);
        }
    }
}

// A slot that no query sees may hold NaN, so it becomes zeros.
fn load_part(part: u32, is_keys: bool, thread: u32) {
    for (var index = thread; index < RUN * QUADS; index += THREADS) {
        let slot = index / QUADS;
        let quad = part * QUADS + index % QUADS;
        var found = vec4f();
        if seen_by[slot] != 0u && quad < select(VALUE_QUADS, KEY_QUADS, is_keys) {
            if is_keys {
                found = keys_quad(stored_rows[slot], quad);
            } else {
                found = values_quad(stored_rows[slot], quad);
            }
        }
        put_quad(PAGE_TILE + slot * STRIDE + index % QUADS * 4u, vec4h(found));
    }
    workgroupBarrier();
}

fn sees(query: u32, slot: u32) -> bool {
    return ((seen_by[slot] >> query) & 1u) != 0u;
}

// Turns the staged scores into weights.
fn weigh(thread: u32) {
    for (var index = thread; index < TILE * RUN; index += THREADS) {
        let place = index / RUN * STAGED_STRIDE + index % RUN;
        staged[place] = select(-LARGEST, capped(staged[place]), sees(index / RUN, index % RUN));
    }
    workgroupBarrier();
    if thread < TILE {
        var peak = vec4f(peaks[thread]);
        for (var slot = 0u; slot < RUN; slot += 4u) {
            peak = max(peak, staged_quad(thread * STAGED_STRIDE + slot, 1u));
        }
        let highest = max(max(peak.x, peak.y), max(peak.z, peak.w));
        decays[thread] = exp(max(peaks[thread] - highest, -100.0));
        peaks[thread] = highest;
    }
    workgroupBarrier();
    for (var index = thread; index < TILE * QUADS; index += THREADS) {
        let query = index / QUADS;
        let slot = index % QUADS * 4u;
        let place = query * STAGED_STRIDE + slot;
        let is_seen = vec4(sees(query, slot), sees(query, slot + 1u), sees(query, slot + 2u), sees(query, slot + 3u));
        let weights = vec4h(select(vec4f(), BOOST * exp(staged_quad(place, 1u) - peaks[query]), is_seen));
        put_quad(WEIGHTS + query * STRIDE + slot, weights);
        staged[place] = dot(vec4f(weights), vec4f(1.0));
    }
    workgroupBarrier();
    if thread < TILE {
        var total = totals[thread] * decays[thread];
        for (var slot = 0u; slot < RUN; slot += 4u) {
            total += staged[thread * STAGED_STRIDE + slot];
        }
        totals[thread] = total;
    }
}

fn run(at: vec3u, thread: u32) {
    let kv_head = at.y;
    let first = at.z * TILE;
    let count = min(TILE, tokens() * GROUP - first);
    for (var index = thread; index < KEY_PARTS * TILE * QUADS; index += THREADS) {
        let row = row_of(first + min(index / QUADS % TILE, count - 1u), kv_head);
        let quad = query_quad(row, index / (TILE * QUADS) * QUADS + index % QUADS);
        put_quad(index / QUADS * STRIDE + index % QUADS * 4u, vec4h(quad));
    }
    if thread < TILE {
        peaks[thread] = -LARGEST;
        totals[thread] = 0.0;
    }
    let zero = zero_sums(thread);

    var sums: array<vec4f, VALUE_PARTS * OWNED>;
    for (var next = 0u; next < count;) {
        let stretch = stretch_from(first, next, count);
        next = stretch.next;
        for (var start = stretch.start; start < stretch.end; start += RUN) {
            for (var slot = thread; slot < RUN; slot += THREADS) {
                seen_by[slot] = seers(first, stretch, start + slot);
                stored_rows[slot] = stored_row_of(stretch.sequence, kv_head, start + slot, seen_by[slot]);
            }
            workgroupBarrier();
            clear_products(zero);
            for (var part = 0u; part < KEY_PARTS; part++) {
                load_part(part, true, thread);
                if multiplies() {
                    multiply_keys(part);
                }
                workgroupBarrier();
            }
            if multiplies() {
                stage_products();
            }
            workgroupBarrier();
            weigh(thread);

            for (var part = 0u; part < VALUE_PARTS; part++) {
                load_part(part, false, thread);
                clear_products(zero);
                if multiplies() {
                    multiply_values();
                    stage_products();
                }
                workgroupBarrier();
                for (var owned = 0u; owned < OWNED; owned++) {
                    let query = (owned * THREADS + thread) / QUADS;
                    // NaN in one sequence's values must not reach another.
                    if query >= stretch.begin && query < stretch.next {
                        let added = staged_quad(query * STAGED_STRIDE + thread % QUADS * 4u, 1u);
                        sums[part * OWNED + owned] = sums[part * OWNED + owned] * decays[query] + added;
                    }
                }
            }
        }
    }

    for (var index = 0u; index < VALUE_PARTS * OWNED; index++) {
        let query = (index % OWNED * THREADS + thread) / QUADS;
        let column = index / OWNED * QUADS + thread % QUADS;
        if query < count && column < VALUE_QUADS {
            let row = row_of(first + query, kv_head);
            put_partial(row, 0u, column, sums[index] / BOOST, peaks[query], totals[query] / BOOST);
        }
    }
}
