// The entry point, and sums over a workgroup, without subgroups.

var<workgroup> terms: array<vec4f, THREADS>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
    start(id, thread);
}

// Every thread calls this, and gets the sum.
fn workgroup_sum(term: vec4f, thread: u32) -> vec4f {
    terms[thread] = term;
    workgroupBarrier();
    for (var reach = THREADS / 2u; reach > 0u; reach /= 2u) {
        if thread < reach {
            terms[thread] += terms[thread + reach];
        }
        workgroupBarrier();
    }
    let sum = terms[0];
    workgroupBarrier();
    return sum;
}
