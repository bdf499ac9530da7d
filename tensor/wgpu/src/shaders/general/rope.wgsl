// An item is a pair of a head, so that it can work in place. Later items copy what is not turned.

fn item(index: u32) {
    let head = index / (WIDTH - PAIRS);
    let pair = index % (WIDTH - PAIRS);
    if pair >= PAIRS {
        put_result(head * WIDTH + PAIRS + pair, x(head * WIDTH + PAIRS + pair));
        return;
    }
    let places = head * WIDTH + select(vec2u(pair, pair + PAIRS), 2u * pair + vec2u(0u, 1u), ADJACENT);
    let both = vec2f(x(places.x), x(places.y));
    let turned = both * cosines(head * PAIRS + pair) + vec2f(-both.y, both.x) * sines(head * PAIRS + pair);
    put_result(places.x, turned.x);
    put_result(places.y, turned.y);
}
