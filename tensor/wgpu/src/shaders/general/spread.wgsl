// Each element looks for those of its row that add to it.

fn element(index: u32) -> f32 {
    let first = index / width() * added();
    var sum = 0.0;
    for (var term = first; term < first + added(); term++) {
        sum += select(0.0, x(term), u32(indices(term)) == index % width());
    }
    return sum;
}
