// Each element looks for the rows that add to it, so that they add in their own order.

fn element(index: u32) -> f32 {
    var sum = base(index);
    for (var row = 0u; row < added(); row++) {
        if u32(indices(row)) == index / width() {
            sum += rows(row * width() + index % width());
        }
    }
    return sum;
}
