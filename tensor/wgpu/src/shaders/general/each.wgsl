// An item is an element of the result. The kernel defines `element`.

fn item(index: u32) {
    put_result(index, Result(element(index)));
}
