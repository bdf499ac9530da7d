// The matmul for prefill, on cooperative matrices. A workgroup widens a slice of `SIDE` lines to half precision,
// beside one of as many tokens, and each subgroup multiplies half of the lines by half of the tokens.

// The padding spreads a column over the banks of memory.
const STRIDE = 40u;
const ACROSS = SIDE / 2u / MATRIX;
const QUADS = SIDE / 4u;

// The lines, and then the tokens.
var<workgroup> tiles: array<f16, 2u * SIDE * STRIDE>;
var<workgroup> staged: array<f32, 4u * MATRIX * MATRIX>;
var<private> sums: array<Sums, ACROSS * ACROSS>;

fn load_line(place: u32, slice: Slice) {
    let low = widened(slice.low);
    let high = widened(slice.high);
    for (var quad = 0u; quad < 4u; quad++) {
        put_quad(place * STRIDE + 4u * quad, vec4h(low[quad] * slice.scale.x + slice.base.x));
        put_quad(place * STRIDE + 16u + 4u * quad, vec4h(high[quad] * slice.scale.y + slice.base.y));
    }
}

fn load_token(place: u32, token: u32, index: u32) {
    for (var quad = 0u; quad < 8u; quad++) {
        put_quad(place * STRIDE + 4u * quad, prepared[token / SHARERS * ROW_QUADS + 8u * index + quad]);
    }
}

// The first token and line of one of a subgroup's sums.
fn corner(subgroup: u32, down: u32, across: u32) -> vec2u {
    return vec2u(subgroup / 2u, subgroup % 2u) * (SIDE / 2u) + vec2u(down, across) * MATRIX;
}

fn multiply() {
    for (var depth = 0u; depth < 32u; depth += MATRIX) {
        var lines: array<Right, ACROSS>;
        for (var across = 0u; across < ACROSS; across++) {
            lines[across] = coopLoad<Right>(&tiles[corner(own_subgroup, 0u, across).y * STRIDE + depth], STRIDE);
        }
        for (var down = 0u; down < ACROSS; down++) {
            let left = coopLoadT<Left>(&tiles[(SIDE + corner(own_subgroup, down, 0u).x) * STRIDE + depth], STRIDE);
            for (var across = 0u; across < ACROSS; across++) {
                sums[down * ACROSS + across] = coopMultiplyAdd(left, lines[across], sums[down * ACROSS + across]);
            }
        }
    }
}

// It picks by comparing, since an index that is not a constant would take the sums out of registers.
fn stage(part: u32) {
    var chosen = sums[0];
    for (var other = 1u; other < ACROSS * ACROSS; other++) {
        if other == part {
            chosen = sums[other];
        }
    }
    coopStoreT(chosen, &staged[own_subgroup * MATRIX * MATRIX], MATRIX);
}

fn run(at: vec3u, thread: u32) {
    let matrix = at.z;
    let quad = at.x * QUADS;
    let count = select(0u, member_count(matrix), holds_any(matrix, quad, QUADS));
    let zero = zero_sums(thread);
    for (var first = at.y * SIDE; first < count; first += grid().y * SIDE) {
        for (var part = 0u; part < ACROSS * ACROSS; part++) {
            sums[part] = zero;
        }
        for (var index = 0u; index < SLICES; index++) {
            for (var unit = thread; unit < 2u * SIDE; unit += THREADS) {
                if unit < SIDE {
                    // Neighbouring threads take the same line of their quads, and so read the same weight.
                    let place = unit % QUADS * 4u + unit / QUADS;
                    load_line(place, line_slice(matrix, quad + unit % QUADS, unit / QUADS, index));
                } else {
                    load_token(unit, member(matrix, min(first + unit - SIDE, count - 1u)), index);
                }
            }
            workgroupBarrier();
            if multiplies() {
                multiply();
            }
            workgroupBarrier();
        }
        for (var part = 0u; part < ACROSS * ACROSS; part++) {
            if multiplies() {
                stage(part);
            }
            workgroupBarrier();
            for (var index = 4u * thread; index < 4u * MATRIX * MATRIX; index += 4u * THREADS) {
                let within = vec2u(index / MATRIX % MATRIX, index % MATRIX);
                let place = corner(index / (MATRIX * MATRIX), part / ACROSS, part % ACROSS) + within;
                if first + place.x < count {
                    let token = member(matrix, first + place.x);
                    let factor = power_of_two(i32(prepared[token / SHARERS * ROW_QUADS + 8u * SLICES].x));
                    store(token, matrix, quad + place.y / 4u, staged_quad(index) * factor);
                }
            }
            workgroupBarrier();
        }
    }
}
