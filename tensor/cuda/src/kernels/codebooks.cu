// The IQ1, IQ2 and IQ3 formats, from the descriptions in `kvern-quant`.

// In bits. One that a format lacks has no width.
struct Field {
    unsigned start, stride, gap, step, width;

    unsigned item(const Byte* words, unsigned slice, unsigned item) const {
        unsigned bit = start + slice * stride + slice / 2 * gap + item * step;
        return four_bytes(words + bit / 32 * 4) >> bit % 32 & ((1 << width) - 1);
    }
};

struct Codebook {
    const unsigned* entries;
    const signed char* values;
    unsigned entry_len, first_word;
    float unit;
    Field low, high, signs, sub_scales, split_scale;

    float scale(const Byte* block) const {
        if (split_scale.width == 0) return half_at(block);
        unsigned half = 0;
        for (int nibble = 0; nibble < 4; nibble++) {
            half |= split_scale.item(block + first_word, nibble, 0) << 4 * nibble;
        }
        return from_half(half);
    }

    // Eight values have a bit each, seven bits that the eighth makes even, or one bit for all.
    unsigned sign(const Byte* words, unsigned slice, unsigned at) const {
        unsigned eight = signs.item(words, slice, at / 8);
        if (signs.width == 7) eight |= (__popc(eight) & 1) << 7;
        return signs.width == 1 ? eight : eight >> at % 8 & 1;
    }

    float value(const Byte* block, unsigned in_block) const {
        const Byte* words = block + first_word;
        unsigned slice = in_block / 32, at = in_block % 32, item = at / entry_len, part = at % entry_len;
        unsigned entry = entries[high.item(words, slice, item) << low.width | low.item(words, slice, item)];
        unsigned code = (entry >> (part % 4 * 8 + part / 4 * 4) & 7) + 8 * sign(words, slice, at);
        return scale(block) * unit * (2 * sub_scales.item(words, slice, at / 16) + 1) * values[code];
    }
};

#define CODEBOOK(type, ...) \
    FORMAT(type) { return Codebook{type##_ENTRIES, type##_VALUES, __VA_ARGS__}.value(block, at); }
EACH_CODEBOOK(CODEBOOK)
