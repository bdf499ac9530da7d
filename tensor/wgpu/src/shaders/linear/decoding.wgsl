// The matmul for a few tokens, which is bound by memory. A workgroup reads four rows once, neighbouring
// threads taking neighbouring slices, and unpacks them in registers for `TOKENS` tokens.

fn run(at: vec3u, thread: u32) {
    let first = at.y * TOKENS;
    let matrix = min(u32(matrix_of(first)), MATRICES - 1u);
    let row = matrix * OUTPUTS + 4u * at.x;
    if !holds_any(row, 4u) {
        return;
    }
    var sums: array<vec4f, TOKENS>;
    for (var index = thread; index < SLICES; index += THREADS) {
        for (var line = 0u; line < 4u; line++) {
            let w = ready(weight_slice(row + line, index));
            for (var token = 0u; token < TOKENS; token++) {
                sums[token][line] += slice_dot(w, token_slice(min(first + token, tokens() - 1u), index));
            }
        }
    }
    for (var token = 0u; token < TOKENS; token++) {
        let sum = workgroup_sum(sums[token], thread);
        if thread < 4u && first + token < tokens() {
            store(first + token, matrix, 4u * at.x + thread, sum[thread]);
        }
    }
}
