// Stores rows in pages. An item is a unit: four floats, or a quantised block. A row is whole units.
// A block is a word with its scale, then its levels in order: four to a word, or eight with the first four in
// the bytes' low nibbles.

fn quad_at(row: u32, first: u32) -> vec4f {
    var quad = vec4f();
    for (var part = 0u; part < 4u; part++) {
        if first + part < WIDTH {
            quad[part] = rows(row * WIDTH + first + part);
        }
    }
    return quad;
}

fn short_bits(x: f32) -> u32 {
    return select(half_bits(x), bfloat_bits(x), IS_BFLOAT);
}

fn store_block(row: u32, first: u32, word: u32) {
    var extreme = 0.0;
    for (var index = 0u; index < 32u; index++) {
        let value = rows(row * WIDTH + first + index);
        extreme = select(extreme, value, magnitude_bits(value) > magnitude_bits(extreme));
    }
    let scale = unpack2x16float(half_bits(select(extreme / -8.0, abs(extreme) / 127.0, BITS == 8u))).x;
    let factor = select(0.0, 1.0 / scale, scale != 0.0);
    pages[word] = bitcast<u32>(scale);
    let centre = f32(1u << (BITS - 1u));
    for (var index = 0u; index < BITS; index++) {
        var packed = 0u;
        for (var layer = 0u; layer < 8u / BITS; layer++) {
            let quad = round(quad_at(row, first + (index * 8u / BITS + layer) * 4u) * factor);
            let levels = vec4u(clamp(quad + centre, vec4f(f32(BITS == 8u)), vec4f(2.0 * centre - 1.0)));
            packed |= dot(levels, vec4u(1u, 0x100u, 0x10000u, 0x1000000u)) << (layer * BITS);
        }
        pages[word + 1u + index] = packed;
    }
}

fn item(index: u32) {
    let row = index / UNITS;
    let slot = u32(slots(row / HEADS));
    let stored_row = (slot / PAGE_LEN * HEADS + row % HEADS) * PAGE_LEN + slot % PAGE_LEN;
    let word = (stored_row * UNITS + index % UNITS) * UNIT_WORDS;
    if BITS <= 8u {
        store_block(row, index % UNITS * 32u, word);
        return;
    }
    let quad = quad_at(row, index % UNITS * 4u);
    for (var part = 0u; part < UNIT_WORDS; part++) {
        let pair = short_bits(quad[2u * part % 4u]) | (short_bits(quad[(2u * part + 1u) % 4u]) << 16u);
        pages[word + part] = select(pair, bitcast<u32>(quad[part]), BITS == 32u);
    }
}
