// The entry point, and sums over a workgroup, with subgroups of any size.

var<workgroup> terms: array<vec4f, THREADS>;
var<private> own_subgroup: u32;
var<private> subgroup_count: u32;
var<private> leads_subgroup: bool;

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(local_invocation_index) thread: u32,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(num_subgroups) subgroups: u32,
) {
    own_subgroup = subgroup;
    subgroup_count = subgroups;
    leads_subgroup = subgroupBroadcastFirst(thread) == thread;
    start(id, thread);
}

// Every thread calls this, and gets the sum.
fn workgroup_sum(term: vec4f, thread: u32) -> vec4f {
    let own = subgroupAdd(term);
    if subgroup_count == 1u {
        return own;
    }
    if leads_subgroup {
        terms[own_subgroup] = own;
    }
    workgroupBarrier();
    var sum = terms[0];
    for (var index = 1u; index < subgroup_count; index++) {
        sum += terms[index];
    }
    workgroupBarrier();
    return sum;
}
