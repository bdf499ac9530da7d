// Reads a piece of a weight, as `layout.rs` lays it out. A format defines `half_of`.

// A field of the blocks: its first byte in a file's block, and its length.
struct Plane { start: u32, len: u32 }

// Sixteen values, each `scale * level + base`.
struct Half { levels: Levels, scale: f32, base: f32 }

const ONES = 0x01010101u;

// The rows of the weight that this piece holds.
fn first_row() -> u32 {
    return weight_quads[0].x;
}

fn end_row() -> u32 {
    return weight_quads[0].y;
}

fn holds(row: u32) -> bool {
    return row >= first_row() && row < end_row();
}

// The nearest row that the piece holds stands in for any other.
fn weight_slice(row: u32, index: u32) -> Slice {
    let flat = (clamp(row, first_row(), end_row() - 1u) - first_row()) * SLICES + index;
    let low = half_of(flat / SLICES_A_BLOCK, flat % SLICES_A_BLOCK, 0u);
    let high = half_of(flat / SLICES_A_BLOCK, flat % SLICES_A_BLOCK, 1u);
    return Slice(low.levels, high.levels, vec2f(low.scale, high.scale), vec2f(low.base, high.base));
}

fn address(plane: Plane, block: u32, offset: u32) -> u32 {
    return HEADER_BYTES + plane.start * weight_quads[0].z + block * plane.len + offset;
}

fn sixteen_bytes(plane: Plane, block: u32, offset: u32) -> vec4u {
    return weight_quads[address(plane, block, offset) / 16u];
}

// The bytes from an offset to the end of their word.
fn bytes_from(plane: Plane, block: u32, offset: u32) -> u32 {
    let byte = address(plane, block, offset);
    return weight_words[byte / 4u] >> (byte % 4u * 8u);
}

// One or two numbers of half precision.
fn halves(plane: Plane, block: u32) -> vec2f {
    return unpack2x16float(bytes_from(plane, block, 0u));
}

// The byte and the shift of an item, where `stride` items take a byte each, and the next take the next bits.
fn locate(width: u32, stride: u32, item: u32) -> vec2u {
    let layer = item / stride;
    return vec2u(layer / (8u / width) * stride + item % stride, layer % (8u / width) * width);
}

fn bits(plane: Plane, block: u32, width: u32, stride: u32, item: u32) -> u32 {
    let place = locate(width, stride, item);
    return (bytes_from(plane, block, place.x) >> place.y) & ((1u << width) - 1u);
}

// The `bits` of a half's sixteen items, a byte each.
fn half_bits(plane: Plane, block: u32, width: u32, stride: u32, slice: u32, half: u32) -> vec4u {
    let place = locate(width, stride, 32u * slice + 16u * half);
    return (sixteen_bytes(plane, block, place.x) >> vec4u(place.y)) & vec4u(ONES * ((1u << width) - 1u));
}

// The lowest sixteen bits, a byte each.
fn spread(packed: u32) -> vec4u {
    return (((vec4u(packed) >> vec4u(0u, 4u, 8u, 12u)) & vec4u(15u)) * 0x00204081u) & vec4u(ONES);
}

// The byte of a table of sixteen that each byte of `codes` picks.
fn looked_up(table: vec4u, codes: vec4u) -> vec4u {
    var found = vec4u();
    for (var shift = 0u; shift < 32u; shift += 8u) {
        let code = codes >> vec4u(shift);
        let is_odd = (code & vec4u(4u)) != vec4u();
        let low = select(table.xxxx, table.yyyy, is_odd);
        let word = select(low, select(table.zzzz, table.wwww, is_odd), (code & vec4u(8u)) != vec4u());
        found |= ((word >> ((code & vec4u(3u)) * 8u)) & vec4u(255u)) << vec4u(shift);
    }
    return found;
}
