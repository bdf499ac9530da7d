// What the kernels on cooperative matrices share. Four subgroups multiply, and any others only load and store.
// Such a kernel has the array `staged`, through which sums leave their matrices.

fn multiplies() -> bool {
    return own_subgroup < 4u;
}

// Every thread calls this. Metal does not promise that a new matrix is zero.
fn zero_sums(thread: u32) -> Sums {
    for (var index = thread; index < MATRIX * MATRIX; index += THREADS) {
        staged[index] = 0.0;
    }
    workgroupBarrier();
    let zero = coopLoadT<Sums>(&staged[0], MATRIX);
    workgroupBarrier();
    return zero;
}

fn staged_quad(first: u32) -> vec4f {
    return vec4f(staged[first], staged[first + 1u], staged[first + 2u], staged[first + 3u]);
}

fn put_quad(first: u32, quad: vec4h) {
    for (var part = 0u; part < 4u; part++) {
        tiles[first + part] = quad[part];
    }
}
