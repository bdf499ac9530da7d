// What the kernels on cooperative matrices share. Four subgroups multiply, and any others only load and store.
// Such a kernel has the array `tiles`, whose rows are `STRIDE` halves apart, and `staged`, through which sums leave
// their matrices.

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

fn staged_quad(first: u32, step: u32) -> vec4f {
    return vec4f(staged[first], staged[first + step], staged[first + 2u * step], staged[first + 3u * step]);
}

fn left_by_rows(first: u32) -> Left {
    return coopLoadT<Left>(&tiles[first / CELL], STRIDE / CELL);
}

fn right_by_rows(first: u32) -> Right {
    return coopLoadT<Right>(&tiles[first / CELL], STRIDE / CELL);
}

fn right_by_columns(first: u32) -> Right {
    return coopLoad<Right>(&tiles[first / CELL], STRIDE / CELL);
}
