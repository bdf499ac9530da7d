// The matmul for prefill, on cooperative matrices. A workgroup widens `DEPTH` slices of `SIDE` lines to half precision,
// beside those of `HEIGHT` tokens, and each subgroup multiplies half of the lines by half of the tokens.

// Two slices at a time give each of 128 threads one to widen, but Apple's GPUs lack the memory for that.
const DEPTH = select(1u, 2u, CELL == 4u && SLICES % 2u == 0u);
// The padding spreads a column over the banks of memory.
const STRIDE = 32u * DEPTH + 8u;
const STAGED_STRIDE = SIDE + 8u;
const QUADS = SIDE / 4u;
// Neighbouring threads read neighbouring elements of a token. Each brings eight from each of `BROUGHT` tokens.
const BRINGERS = 4u * DEPTH;
const BROUGHT = HEIGHT * BRINGERS / THREADS;

// A subgroup's sums, in strips of `MATRIX` tokens.
alias Strips = array<Sums, DOWN * ACROSS>;

// The first line of every quad, then the second and so on, and then the tokens.
var<workgroup> tiles: array<Cell, (SIDE + HEIGHT) * STRIDE / CELL>;
var<workgroup> staged: array<f32, MATRIX * STAGED_STRIDE>;

// Neighbouring threads take the same line of their quads, and so read the same weight.
fn load_lines(matrix: u32, quad: u32, index: u32, thread: u32) {
    for (var done = 0u; done < SIDE * DEPTH; done += THREADS) {
        let row = (done + thread) / DEPTH;
        if row < SIDE {
            let slice = line_slice(matrix, quad + row % QUADS, row / QUADS, index + thread % DEPTH);
            let first = row * STRIDE + thread % DEPTH * 32u;
            let low = widened(slice.low);
            let high = widened(slice.high);
            for (var part = 0u; part < 4u; part++) {
                put_quad(first + 4u * part, vec4h(low[part] * slice.scale.x + slice.base.x));
                put_quad(first + 16u + 4u * part, vec4h(high[part] * slice.scale.y + slice.base.y));
            }
        }
    }
}

fn brought_row(turn: u32, thread: u32) -> u32 {
    return turn * (THREADS / BRINGERS) + thread / BRINGERS;
}

fn own_token() -> u32 {
    return own_subgroup / 2u * (HEIGHT / 2u);
}

fn own_line() -> u32 {
    return own_subgroup % 2u * (SIDE / 2u);
}

fn multiply(sums: ptr<function, Strips>) {
    for (var depth = 0u; depth < 32u * DEPTH; depth += MATRIX) {
        var lines: array<Right, ACROSS>;
        for (var across = 0u; across < ACROSS; across++) {
            lines[across] = right_by_columns((own_line() + across * MATRIX) * STRIDE + depth);
        }
        for (var down = 0u; down < DOWN; down++) {
            let left = left_by_rows((SIDE + own_token() + down * MATRIX) * STRIDE + depth);
            for (var across = 0u; across < ACROSS; across++) {
                sums[down * ACROSS + across] = coopMultiplyAdd(left, lines[across], sums[down * ACROSS + across]);
            }
        }
    }
}

// Stages the strip that starts at a token, if the subgroup has it.
fn stage(sums: ptr<function, Strips>, token: u32) {
    for (var down = 0u; down < DOWN; down++) {
        if own_token() + down * MATRIX == token {
            for (var across = 0u; across < ACROSS; across++) {
                coopStoreT(sums[down * ACROSS + across], &staged[own_line() + across * MATRIX], STAGED_STRIDE);
            }
        }
    }
}

fn store_staged(matrix: u32, quad: u32, first: u32, count: u32, thread: u32) {
    for (var index = thread; index < min(MATRIX, count - first) * QUADS; index += THREADS) {
        let token = member(matrix, first + index / QUADS);
        let factor = from_bits(prepared[token / SHARERS * ROW_OCTETS + 4u * SLICES].x);
        let lines = staged_quad(index / QUADS * STAGED_STRIDE + index % QUADS, QUADS);
        store(token, matrix, quad + index % QUADS, lines * factor);
    }
}

fn run(at: vec3u, thread: u32) {
    let matrix = at.z;
    let quad = at.y * QUADS;
    let count = select(0u, member_count(matrix), holds_any(matrix, quad, QUADS));
    let zero = zero_sums(thread);
    for (var first = at.x * HEIGHT; first < count; first += grid().x * HEIGHT) {
        var sums: Strips;
        for (var down = 0u; down < DOWN; down++) {
            for (var across = 0u; across < ACROSS; across++) {
                sums[down * ACROSS + across] = zero;
            }
        }
        var starts: array<u32, BROUGHT>;
        for (var turn = 0u; turn < BROUGHT; turn++) {
            let token = member(matrix, min(first + brought_row(turn, thread), count - 1u));
            starts[turn] = token / SHARERS * ROW_OCTETS + thread % BRINGERS;
        }
        let has_tokens = multiplies() && first + own_token() < count;
        for (var index = 0u; index < SLICES; index += DEPTH) {
            var brought: array<vec4u, BROUGHT>;
            for (var turn = 0u; turn < BROUGHT; turn++) {
                brought[turn] = prepared[starts[turn] + 4u * index];
            }
            load_lines(matrix, quad, index, thread);
            for (var turn = 0u; turn < BROUGHT; turn++) {
                let place = (SIDE + brought_row(turn, thread)) * STRIDE + thread % BRINGERS * 8u;
                put_quad(place, bitcast<vec4h>(brought[turn].xy));
                put_quad(place + 4u, bitcast<vec4h>(brought[turn].zw));
            }
            workgroupBarrier();
            if has_tokens {
                multiply(&sums);
            }
            workgroupBarrier();
        }
        for (var token = 0u; token < min(HEIGHT, count - first); token += MATRIX) {
            if has_tokens {
                stage(&sums, token);
            }
            workgroupBarrier();
            store_staged(matrix, quad, first + token, count, thread);
            workgroupBarrier();
        }
    }
}
