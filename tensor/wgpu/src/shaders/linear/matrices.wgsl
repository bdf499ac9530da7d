// The matmul for prefill, on cooperative matrices. A workgroup widens `DEPTH` slices of `SIDE` lines to half precision,
// beside those of as many tokens, and each subgroup multiplies half of the lines by half of the tokens.

// Two slices at a time give each of 128 threads one to widen, but Apple's GPUs lack the memory for that.
const DEPTH = select(1u, 2u, CELL == 4u && SLICES % 2u == 0u);
// The padding spreads a column over the banks of memory.
const STRIDE = 32u * DEPTH + 8u;
const STAGED_STRIDE = SIDE + 16u;
const ACROSS = SIDE / 2u / MATRIX;
const QUADS = SIDE / 4u;

// The first line of every quad, then the second and so on, and then the tokens.
var<workgroup> tiles: array<Cell, 2u * SIDE * STRIDE / CELL>;
var<workgroup> staged: array<f32, 2u * MATRIX * STAGED_STRIDE>;
var<private> sums: array<Sums, ACROSS * ACROSS>;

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

// Neighbouring threads read neighbouring elements of a token. Each brings four from each of `BROUGHT` tokens.
const BRINGERS = 8u * DEPTH;
const BROUGHT = SIDE * BRINGERS / THREADS;

fn brought_row(turn: u32, thread: u32) -> u32 {
    return turn * (THREADS / BRINGERS) + thread / BRINGERS;
}

fn multiply() {
    let first_token = SIDE + own_subgroup / 2u * (SIDE / 2u);
    let first_line = own_subgroup % 2u * (SIDE / 2u);
    for (var depth = 0u; depth < 32u * DEPTH; depth += MATRIX) {
        var lines: array<Right, ACROSS>;
        for (var across = 0u; across < ACROSS; across++) {
            lines[across] = right_by_columns((first_line + across * MATRIX) * STRIDE + depth);
        }
        for (var down = 0u; down < ACROSS; down++) {
            let left = left_by_rows((first_token + down * MATRIX) * STRIDE + depth);
            for (var across = 0u; across < ACROSS; across++) {
                sums[down * ACROSS + across] = coopMultiplyAdd(left, lines[across], sums[down * ACROSS + across]);
            }
        }
    }
}

// Stages a row of the subgroup's sums. It picks by comparing, since an index that is not a constant would take them
// out of registers.
fn stage(down: u32) {
    let corner = own_subgroup / 2u * MATRIX * STAGED_STRIDE + own_subgroup % 2u * (SIDE / 2u);
    for (var part = 0u; part < ACROSS * ACROSS; part++) {
        if part / ACROSS == down {
            coopStoreT(sums[part], &staged[corner + part % ACROSS * MATRIX], STAGED_STRIDE);
        }
    }
}

fn run(at: vec3u, thread: u32) {
    let matrix = at.z;
    let quad = at.y * QUADS;
    let count = select(0u, member_count(matrix), holds_any(matrix, quad, QUADS));
    let zero = zero_sums(thread);
    for (var first = at.x * SIDE; first < count; first += grid().x * SIDE) {
        for (var part = 0u; part < ACROSS * ACROSS; part++) {
            sums[part] = zero;
        }
        var starts: array<u32, BROUGHT>;
        for (var turn = 0u; turn < BROUGHT; turn++) {
            let token = member(matrix, min(first + brought_row(turn, thread), count - 1u));
            starts[turn] = token / SHARERS * ROW_QUADS + thread % BRINGERS;
        }
        for (var index = 0u; index < SLICES; index += DEPTH) {
            var brought: array<vec4h, BROUGHT>;
            for (var turn = 0u; turn < BROUGHT; turn++) {
                brought[turn] = prepared[starts[turn] + 8u * index];
            }
            load_lines(matrix, quad, index, thread);
            for (var turn = 0u; turn < BROUGHT; turn++) {
                put_quad((SIDE + brought_row(turn, thread)) * STRIDE + thread % BRINGERS * 4u, brought[turn]);
            }
            workgroupBarrier();
            if multiplies() {
                multiply();
            }
            workgroupBarrier();
        }
        for (var down = 0u; down < ACROSS; down++) {
            if multiplies() {
                stage(down);
            }
            workgroupBarrier();
            for (var index = thread; index < 2u * MATRIX * QUADS; index += THREADS) {
                let row = index / QUADS;
                let place = first + row / MATRIX * (SIDE / 2u) + down * MATRIX + row % MATRIX;
                if place < count {
                    let token = member(matrix, place);
                    let factor = power_of_two(i32(prepared[token / SHARERS * ROW_QUADS + 8u * SLICES].x));
                    let lines = staged_quad(row * STAGED_STRIDE + index % QUADS, QUADS);
                    store(token, matrix, quad + index % QUADS, lines * factor);
                }
            }
            workgroupBarrier();
        }
    }
}
