// The IQ1, IQ2 and IQ3 formats, from the descriptions in `kvern-quant`.

// In bits. One that a format lacks has no width, and one with a single item for each slice has no step.
struct Field {
    unsigned start, stride, gap, step, width;

    unsigned item(const Byte* words, unsigned slice, unsigned item) const {
        unsigned bit = start + slice * stride + slice / 2 * gap + item * step;
        return four_bytes(words + bit / 32 * 4) >> bit % 32 & ((1 << width) - 1);
    }
};

// An entry has a nibble for each of its values, in order. With the value's sign as its top bit, that is a level.
struct Codebook {
    unsigned entry_len, first_word;
    float unit;
    Field low, high, signs, sub_scales, split_scale;

    float scale(const Byte* block) const {
        if (split_scale.width == 0) return half_at(block) * unit;
        unsigned half = 0;
        for (int nibble = 0; nibble < 4; nibble++) {
            half |= split_scale.item(block + first_word, nibble, 0) << 4 * nibble;
        }
        return from_half(half) * unit;
    }

    unsigned index(const Byte* block, unsigned slice, unsigned item) const {
        return high.item(block + first_word, slice, item) << low.width | low.item(block + first_word, slice, item);
    }

    // Eight values have a bit each, seven bits that the eighth makes even, or one bit for all.
    unsigned eight_signs(unsigned item) const {
        return signs.width == 1 ? item * 255 : signs.width == 7 ? item | (__popc(item) & 1) << 7 : item;
    }

    Parts parts(const unsigned* entries, const Byte* block, unsigned in_block) const {
        unsigned slice = in_block / 32, at = in_block % 32;
        unsigned nibble = entries[index(block, slice, at / entry_len)] >> at % entry_len * 4 & 7;
        unsigned sign = eight_signs(signs.item(block + first_word, slice, at / 8)) >> at % 8 & 1;
        return {int(nibble + 8 * sign), scale(block), int(2 * sub_scales.item(block + first_word, slice, at / 16) + 1)};
    }
};

#define CODEBOOK_FORMAT(type, ...) \
    template <> struct Format<type> : Listed<type##_VALUES, CODEBOOK> { \
        static constexpr Codebook book() { return {__VA_ARGS__}; } \
        static const unsigned* entries() { return type##_ENTRIES; } \
        static Parts parts(const Byte* block, unsigned at) { return book().parts(entries(), block, at); } \
    };
EACH_CODEBOOK(CODEBOOK_FORMAT)
