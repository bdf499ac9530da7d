// The best of a workgroup's candidates. One is a rank, and a position that breaks ties.

var<workgroup> candidates: array<vec2u, THREADS>;

fn precedes(a: vec2u, b: vec2u) -> bool {
    return a.x > b.x || (a.x == b.x && a.y < b.y);
}

// Every thread calls this, and gets the best.
fn workgroup_best(own: vec2u, thread: u32) -> vec2u {
    candidates[thread] = own;
    workgroupBarrier();
    for (var reach = THREADS / 2u; reach > 0u; reach /= 2u) {
        if thread < reach && precedes(candidates[thread + reach], candidates[thread]) {
            candidates[thread] = candidates[thread + reach];
        }
        workgroupBarrier();
    }
    let best = candidates[0];
    workgroupBarrier();
    return best;
}
