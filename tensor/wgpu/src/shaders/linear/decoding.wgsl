// The matmul for a few tokens, which is bound by memory. A workgroup reads a quad of lines once, neighbouring
// threads taking neighbouring slices, and unpacks them in registers for `TOKENS` tokens.

fn run(at: vec3u, thread: u32) {
    let first = at.y * TOKENS;
    let matrix = min(u32(matrix_of(first)), MATRICES - 1u);
    if !holds_any(matrix, at.x, 1u) {
        return;
    }
    var sums: array<vec4f, TOKENS>;
    for (var index = thread; index < SLICES; index += THREADS) {
        for (var line = 0u; line < 4u; line++) {
            let w = ready(line_slice(matrix, at.x, line, index));
            for (var token = 0u; token < TOKENS; token++) {
                let x = token_slice(min(first + token, tokens() - 1u), index);
                sums[token][line] = add_dot(sums[token][line], w, x);
            }
        }
    }
    for (var token = 0u; token < TOKENS; token++) {
        let sum = workgroup_sum(sums[token], thread);
        if thread == 0u && first + token < tokens() {
            store(first + token, matrix, at.x, sum);
        }
    }
}
