// A workgroup lists the tokens of each expert, after their number. Their order changes no result.

var<workgroup> found: atomic<u32>;

fn run(at: vec3u, thread: u32) {
    if thread == 0u {
        atomicStore(&found, 0u);
    }
    workgroupBarrier();
    for (var token = thread; token < tokens(); token += THREADS) {
        if u32(matrix_of(token)) == at.x {
            lists[at.x * LIST_LEN + 1u + atomicAdd(&found, 1u)] = token;
        }
    }
    workgroupBarrier();
    if thread == 0u {
        lists[at.x * LIST_LEN] = atomicLoad(&found);
    }
}
