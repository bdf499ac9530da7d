// The IQ1, IQ2 and IQ3 formats. The grid follows the first sixteen bytes of the piece.

// In bits. `gap` lies unused after every second slice, and `step` is from item to item within one.
struct Field { start: u32, stride: u32, gap: u32, step: u32, width: u32 }

fn item_of(field: Field, block: u32, slice: u32, item: u32) -> u32 {
    let bit = field.start + slice * field.stride + slice / 2u * field.gap + item * field.step;
    return (bytes_from(WORDS, block, bit / 32u * 4u) >> (bit % 32u)) & ((1u << field.width) - 1u);
}

fn scale_of(block: u32) -> f32 {
    if SPLIT_SCALE.width == 0u {
        return halves(SCALE, block).x;
    }
    var packed = 0u;
    for (var nibble = 0u; nibble < 4u; nibble++) {
        packed |= item_of(SPLIT_SCALE, block, nibble, 0u) << (4u * nibble);
    }
    return unpack2x16float(packed).x;
}

// A bit for each of eight values.
fn signs_of(block: u32, slice: u32, item: u32) -> u32 {
    let signs = item_of(SIGNS, block, slice, item);
    let made_even = signs | ((countOneBits(signs) & 1u) << 7u);
    return select(select(signs, made_even, SIGNS.width == 7u), signs * 255u, SIGNS.width == 1u);
}

fn entry_of(block: u32, slice: u32, item: u32) -> u32 {
    return weight_words[4u + ((item_of(HIGH, block, slice, item) << LOW.width) | item_of(LOW, block, slice, item))];
}

fn half_of(block: u32, slice: u32, half: u32) -> Half {
    var digits: vec4u;
    if ENTRY_LEN == 8u {
        let entries = vec2u(entry_of(block, slice, 2u * half), entry_of(block, slice, 2u * half + 1u));
        digits = entries.xxyy >> vec4u(0u, 4u, 0u, 4u);
    } else {
        for (var quad = 0u; quad < 4u; quad++) {
            digits[quad] = entry_of(block, slice, 4u * half + quad);
        }
    }
    let signs = signs_of(block, slice, 2u * half) | (signs_of(block, slice, 2u * half + 1u) << 8u);
    let scale = scale_of(block) * UNIT * f32(2u * item_of(SUB_SCALES, block, slice, half) + 1u);
    return Half(looked_up(VALUES, (digits & vec4u(7u * ONES)) + spread(signs) * 8u), scale, 0.0);
}
