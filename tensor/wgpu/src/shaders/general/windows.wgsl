// The elements of ops on sliding windows. Places, taps and positions are numbered row by row.

const NOWHERE = 0xffffffffu;
const AREA = PLANE.x * PLANE.y;
const TAPS = SIZE.x * SIZE.y;
const STOPS = POSITIONS.x * POSITIONS.y;

fn pair(index: u32, lens: vec2u) -> vec2u {
    return vec2u(index / lens.y, index % lens.y);
}

// The place that a tap covers at a position. In the padding, the difference wraps and is too large.
fn covered(position: u32, tap: u32) -> u32 {
    let place = pair(position, POSITIONS) * STRIDE + pair(tap, SIZE) * DILATION - PADDING;
    return select(NOWHERE, place.x * PLANE.y + place.y, all(place < PLANE));
}

// The position at which a tap covers a place.
fn covering(place: u32, tap: u32) -> u32 {
    let moved = pair(place, PLANE) + PADDING - pair(tap, SIZE) * DILATION;
    let position = moved / STRIDE;
    let exists = all(position * STRIDE == moved) && all(position < POSITIONS);
    return select(NOWHERE, position.x * POSITIONS.y + position.y, exists);
}

// The place of the first maximum under a window.
fn winner(plane: u32, position: u32) -> u32 {
    var best = vec2u(0u, NOWHERE);
    for (var tap = 0u; tap < TAPS; tap++) {
        let place = covered(position, tap);
        if place != NOWHERE && rank(x(plane * AREA + place)) > best.x {
            best = vec2u(rank(x(plane * AREA + place)), place);
        }
    }
    return best.y;
}

fn at_place(plane: u32, place: u32, padding: f32) -> f32 {
    return select(x(plane * AREA + min(place, AREA - 1u)), padding, place == NOWHERE);
}

fn im2col(index: u32) -> f32 {
    return at_place(index / STOPS / TAPS, covered(index % STOPS, index / STOPS % TAPS), 0.0);
}

fn col2im(index: u32) -> f32 {
    var sum = 0.0;
    for (var tap = 0u; tap < TAPS; tap++) {
        let position = covering(index % AREA, tap);
        if position != NOWHERE {
            sum += x((index / AREA * TAPS + tap) * STOPS + position);
        }
    }
    return sum;
}

fn max_pool(index: u32) -> f32 {
    return at_place(index / STOPS, winner(index / STOPS, index % STOPS), -infinity());
}

fn average_pool(index: u32) -> f32 {
    var sum = 0.0;
    for (var tap = 0u; tap < TAPS; tap++) {
        sum += at_place(index / STOPS, covered(index % STOPS, tap), 0.0);
    }
    return sum / f32(TAPS);
}

fn unpool(index: u32) -> f32 {
    var sum = 0.0;
    for (var tap = 0u; tap < TAPS; tap++) {
        let position = covering(index % AREA, tap);
        if position != NOWHERE && winner(index / AREA, position) == index % AREA {
            sum += pooled(index / AREA * STOPS + position);
        }
    }
    return sum;
}
