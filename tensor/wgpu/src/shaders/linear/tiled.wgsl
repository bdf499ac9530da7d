// The matmul for prefill. A workgroup unpacks `DEPTH` slices of `SIDE` lines and as many tokens at a time, and
// each thread multiplies a quad of the lines by four of the tokens.

const LANES = SIDE / 4u;
const TILE = DEPTH * SIDE;

var<workgroup> weight_tile: array<Ready, TILE>;
var<workgroup> token_tile: array<Activations, TILE>;

fn run(at: vec3u, thread: u32) {
    let matrix = at.z;
    let quad = at.y * LANES;
    let count = select(0u, member_count(matrix), holds_any(matrix, quad, LANES));
    let loaded = thread % TILE / DEPTH;
    let loaded_place = thread % DEPTH * SIDE + loaded;
    for (var first = at.x * SIDE; first < count; first += grid().x * SIDE) {
        let loaded_token = member(matrix, min(first + loaded, count - 1u));
        var sums = mat4x4f();
        for (var index = 0u; index < SLICES; index += DEPTH) {
            let loaded_index = min(index + thread % DEPTH, SLICES - 1u);
            if thread < TILE {
                weight_tile[loaded_place] = ready(line_slice(matrix, quad + loaded % LANES, loaded / LANES, loaded_index));
            } else if thread < 2u * TILE {
                token_tile[loaded_place] = token_slice(loaded_token, loaded_index);
            }
            workgroupBarrier();
            for (var depth = 0u; depth < min(DEPTH, SLICES - index); depth++) {
                let lines = depth * SIDE + thread % LANES + LANES * vec4u(0u, 1u, 2u, 3u);
                let w = array(weight_tile[lines.x], weight_tile[lines.y], weight_tile[lines.z], weight_tile[lines.w]);
                for (var token = 0u; token < 4u; token++) {
                    let x = token_tile[depth * SIDE + token * LANES + thread / LANES];
                    let s = sums[token];
                    sums[token] = vec4f(add_dot(s.x, w[0], x), add_dot(s.y, w[1], x), add_dot(s.z, w[2], x), add_dot(s.w, w[3], x));
                }
            }
            workgroupBarrier();
        }
        for (var part = 0u; part < 4u; part++) {
            let token = first + part * LANES + thread / LANES;
            if token < count {
                store(member(matrix, token), matrix, quad + thread % LANES, sums[part]);
            }
        }
    }
}
