// Matmuls of float matrices of any strides. A workgroup makes a square of results, and a thread four by four.

const DEPTH = 16u;
const LANES = SIDE / 4u;

var<workgroup> left: array<vec4f, DEPTH * LANES>;
var<workgroup> right: array<vec4f, DEPTH * LANES>;

fn run(at: vec3u, thread: u32) {
    let lane = thread % LANES;
    let line = thread / LANES;
    let corner = at.xy * SIDE;
    var sums = mat4x4f();
    for (var first = 0u; first < depth(); first += DEPTH) {
        var a_quad = vec4f();
        var b_quad = vec4f();
        for (var part = 0u; part < 4u && first + line < depth(); part++) {
            let place = min(corner + 4u * lane + part, vec2u(columns(), rows()) - 1u);
            a_quad[part] = a((at.z * rows() + place.y) * depth() + first + line);
            b_quad[part] = b((at.z * depth() + first + line) * columns() + place.x);
        }
        left[thread] = a_quad;
        right[thread] = b_quad;
        workgroupBarrier();
        for (var term = 0u; term < DEPTH; term++) {
            let down = left[term * LANES + line];
            let across = right[term * LANES + lane];
            sums += mat4x4f(down.x * across, down.y * across, down.z * across, down.w * across);
        }
        workgroupBarrier();
    }
    for (var part = 0u; part < 16u; part++) {
        let place = corner + 4u * vec2u(lane, line) + vec2u(part % 4u, part / 4u);
        if place.x < columns() && place.y < rows() {
            put_result((at.z * rows() + place.y) * columns() + place.x, sums[part / 4u][part % 4u]);
        }
    }
}
