// The matmul for prefill. A workgroup unpacks `DEPTH` slices of `SIDE` rows and as many tokens at a time, and
// each thread multiplies four of the rows by four of the tokens.

const LANES = SIDE / 4u;
const TILE = DEPTH * SIDE;

var<workgroup> weight_tile: array<Ready, TILE>;
var<workgroup> token_tile: array<ReadyToken, TILE>;

fn run(at: vec3u, thread: u32) {
    let matrix = at.z;
    let row = matrix * OUTPUTS + at.x * SIDE;
    let count = select(0u, member_count(matrix), holds_any(row, SIDE));
    let loaded_line = thread % TILE / DEPTH;
    let loaded_place = thread % DEPTH * SIDE + loaded_line;
    for (var first = at.y * SIDE; first < count; first += grid().y * SIDE) {
        let loaded_token = member(matrix, min(first + loaded_line, count - 1u));
        var sums = mat4x4f();
        for (var index = 0u; index < SLICES; index += DEPTH) {
            let loaded_index = min(index + thread % DEPTH, SLICES - 1u);
            if thread < TILE {
                weight_tile[loaded_place] = ready(weight_slice(row + loaded_line, loaded_index));
            } else if thread < 2u * TILE {
                token_tile[loaded_place] = token_slice(loaded_token, loaded_index);
            }
            workgroupBarrier();
            for (var depth = 0u; depth < min(DEPTH, SLICES - index); depth++) {
                let rows = depth * SIDE + thread % LANES + LANES * vec4u(0u, 1u, 2u, 3u);
                let w = array(weight_tile[rows.x], weight_tile[rows.y], weight_tile[rows.z], weight_tile[rows.w]);
                for (var token = 0u; token < 4u; token++) {
                    let x = token_tile[depth * SIDE + token * LANES + thread / LANES];
                    sums[token] += vec4f(slice_dot(w[0], x), slice_dot(w[1], x), slice_dot(w[2], x), slice_dot(w[3], x));
                }
            }
            workgroupBarrier();
        }
        for (var part = 0u; part < 16u; part++) {
            let token = first + part / 4u * LANES + thread / LANES;
            if token < count {
                let output = at.x * SIDE + part % 4u * LANES + thread % LANES;
                store(member(matrix, token), matrix, output, sums[part / 4u][part % 4u]);
            }
        }
    }
}
