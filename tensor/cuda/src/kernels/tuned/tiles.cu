// Packed weights, which a warp loads in whole lines and widens straight into the operands of `mma`.
//
// A panel is 16 rows: a factor for each row, the scales of its blocks of 256 if its type has such, and then a tile for
// each 128 columns. Of a tile, a lane holds slice `place()` of 32 columns, in rows `quad()` and `quad() + 8`.
//
// A level, taken as the bits of a half, is a subnormal: the level times 2^-24. One fused multiply-add by a line then
// widens two. Each row is rescaled so that its slopes fit, and its factor undoes that.

constexpr int PANEL_ROWS = 16, TILE_COLUMNS = 128, SLICE = 32, TILE_STEPS = 8;
constexpr float SUBNORMAL = 0x1p-24f;
// The bases of blocks are this much larger, so that they are not subnormal themselves.
constexpr float BASE_GAIN = 0x1p16f;

struct Line {
    float slope, base;
};

// Where the fields of a codebook's slice start in the bits of a row.
struct Stream {
    unsigned index_bits, signs, sub_scales, end;

    constexpr Stream(Codebook book)
        : index_bits(book.low.width + book.high.width),
          signs(SLICE / book.entry_len * index_bits),
          sub_scales(signs + book.signs.width * (book.signs.step ? 4 : 1)),
          end(sub_scales + book.sub_scales.width * (book.sub_scales.step ? 2 : 1)) {}
};

template <class F>
constexpr int words_of() {
    if constexpr (F::SCALING == CODEBOOK) {
        return parts_of(2 * Stream(F::book()).end, 32);
    } else {
        bool has_two_halves_a_row = F::SCALING == LINE_FOR_32 || F::SCALING == SLOPE_FOR_16;
        return 2 * F::BITS + (F::SCALING == PLAIN_NUMBERS ? 0 : has_two_halves_a_row ? 2 : 1);
    }
}

// A lane's part of a tile. Its words are a plane of low bits for each row, then one of high bits, then the scales. In a
// plane, the four levels of a step lie in the same bits of a word's four bytes.
template <Type TYPE>
struct Tile {
    using F = Format<TYPE>;
    static constexpr int WORDS = words_of<F>(), BYTES = WORDS * LANES * 4, SCALES_WORD = 2 * F::BITS;
    static constexpr int LOW_BITS = F::BITS >= 8 ? 8 : F::BITS >= 4 ? 4 : F::BITS >= 2 ? 2 : 1;
    static constexpr int HIGH_BITS = F::BITS % LOW_BITS;
    static constexpr bool HAS_BLOCK_SCALES = F::SCALING >= SUB_SCALE_FOR_16;

    unsigned words[WORDS];
    unsigned block_scales[2];

    static int header_bytes(int tiles) { return parts_of(64 + (HAS_BLOCK_SCALES ? tiles * 32 : 0), 128) * 128; }
    static int block_scales_at(int index) { return 64 + index / 2 * 64 + quad() * 8; }

    // Words lie in groups of four for each lane, and any that are left lie one by one.
    static int word_at(int word) {
        return word < WORDS / 4 * 4 ? (word / 4 * LANES + lane()) * 16 + word % 4 * 4 : (word * LANES + lane()) * 4;
    }

    // Takes the tile at `index` of a panel that has so many.
    __forceinline__ void load(const Byte* panel, int tiles, int index) {
        const Byte* tile = panel + header_bytes(tiles) + index * BYTES;
#pragma unroll
        for (int word = 0; word < WORDS / 4 * 4; word += 4) {
            uint4 four = load_once(reinterpret_cast<const uint4*>(tile + word_at(word)));
            words[word] = four.x, words[word + 1] = four.y, words[word + 2] = four.z, words[word + 3] = four.w;
        }
#pragma unroll
        for (int word = WORDS / 4 * 4; word < WORDS; word++) {
            words[word] = *reinterpret_cast<const unsigned*>(tile + word_at(word));
        }
        if constexpr (HAS_BLOCK_SCALES) {
            uint2 both = *reinterpret_cast<const uint2*>(panel + block_scales_at(index));
            block_scales[0] = both.x, block_scales[1] = both.y;
        }
    }

    __forceinline__ unsigned field(unsigned bit, unsigned width) const {
        unsigned found = words[bit / 32] >> bit % 32;
        if (bit % 32 + width > 32) found |= words[bit / 32 + 1] << (32 - bit % 32);
        return found & ((1 << width) - 1);
    }

    // For the first or second 16 values of the slice in the lane's first or second row.
    __forceinline__ Line line(int row, int half) const {
        auto centred = [](float slope) { return Line{slope, slope * (-F::CENTRE * SUBNORMAL)}; };
        auto on_block = [&](unsigned sub_scale, unsigned sub_base) {
            unsigned both = block_scales[row];
            return Line{low_half(both) * sub_scale, high_half(both) * -(1 / BASE_GAIN) * sub_base};
        };
        constexpr int SCALES = 32 * SCALES_WORD;
        if constexpr (F::SCALING == SLOPE_FOR_32) {
            return centred(row ? high_half(words[SCALES_WORD]) : low_half(words[SCALES_WORD]));
        } else if constexpr (F::SCALING == SLOPE_FOR_16) {
            return centred(half ? high_half(words[SCALES_WORD + row]) : low_half(words[SCALES_WORD + row]));
        } else if constexpr (F::SCALING == LINE_FOR_32) {
            return {low_half(words[SCALES_WORD + row]), high_half(words[SCALES_WORD + row])};
        } else if constexpr (F::SCALING == SUB_SCALE_FOR_16) {
            signed char sub_scale = field(SCALES + 16 * row + 8 * half, 8);
            return centred(__uint_as_float(block_scales[row]) * sub_scale);
        } else if constexpr (F::SCALING == SUB_LINE_FOR_32) {
            return on_block(field(SCALES + 16 * row, 8), field(SCALES + 16 * row + 8, 8));
        } else if constexpr (F::SCALING == SUB_LINE_FOR_16) {
            return on_block(field(SCALES + 16 * row + 8 * half, 4), field(SCALES + 16 * row + 8 * half + 4, 4));
        } else {
            constexpr Stream STREAM = F::book();
            constexpr Field FIELD = F::book().sub_scales;
            unsigned bit = row * STREAM.end + STREAM.sub_scales + (FIELD.step ? half * FIELD.width : 0);
            return centred(__uint_as_float(block_scales[row]) * (2 * field(bit, FIELD.width) + 1));
        }
    }

    // Looks up four nibbles, each below 8, in the eight listed numbers from `first`.
    static __forceinline__ unsigned listed(int first, unsigned nibbles) {
        auto four = [](int at) {
            auto byte = [&](int index) { return unsigned(F::whole(at + index) + F::CENTRE) << 8 * index; };
            return byte(0) | byte(1) | byte(2) | byte(3);
        };
        return pick_bytes(four(first), four(first + 4), nibbles);
    }

    // A plane's bits for a step, moved to `to` in each byte.
    template <int WIDTH>
    __forceinline__ unsigned plane(int first_word, int row, int step, int to) const {
        unsigned word = words[first_word + row * WIDTH + step * WIDTH / 8];
        int from = step * WIDTH % 8;
        return (from > to ? word >> (from - to) : word << (to - from)) & ((1u << WIDTH) - 1) * 0x01010101u << to;
    }

    // The whole numbers, plus the centre, of the four values from `4 * step`. Each is a byte.
    __forceinline__ unsigned levels(int row, int step) const {
        if constexpr (F::SCALING == CODEBOOK) {
            constexpr Codebook BOOK = F::book();
            constexpr Stream STREAM = BOOK;
            unsigned start = row * STREAM.end, item = 4 * step / BOOK.entry_len;
            unsigned entry = F::entries()[field(start + item * STREAM.index_bits, STREAM.index_bits)];
            unsigned nibbles = entry >> 4 * step % BOOK.entry_len * 4;
            unsigned signs_at = start + STREAM.signs + (BOOK.signs.step ? step / 2 * BOOK.signs.width : 0);
            unsigned signs = BOOK.eight_signs(field(signs_at, BOOK.signs.width)) >> step % 2 * 4 & 15;
            unsigned negative = (signs * 0x204081 & 0x01010101) * 255;
            return (listed(0, nibbles) & ~negative) | (listed(8, nibbles) & negative);
        } else if constexpr (F::IS_LISTED) {
            // These levels lie in order.
            unsigned word = words[4 * row + step / 2], nibbles = (word & 0x77777777) >> step % 2 * 16;
            unsigned picks = ((word >> 1 & 0x44444444) | 0x32103210) >> step % 2 * 16;
            return pick_bytes(listed(0, nibbles), listed(8, nibbles), picks);
        } else if constexpr (TYPE == Q1_0) {
            // Doubled, a sign's bit is its whole number plus one.
            return plane<1>(0, row, step, 1);
        } else if constexpr (HIGH_BITS > 0) {
            return plane<LOW_BITS>(0, row, step, 0) | plane<HIGH_BITS>(2 * LOW_BITS, row, step, LOW_BITS);
        } else {
            return plane<LOW_BITS>(0, row, step, 0);
        }
    }

    // The four values from `4 * step` as halves.
    __forceinline__ uint2 halves(int row, int step) const {
        if constexpr (TYPE == F8_E4M3) {
            // Each byte starts at the top of its half, and all but its sign then move down a bit.
            auto widened = [](unsigned pair) { return (pair & 0x80008000) | (pair >> 1 & 0x3f803f80); };
            unsigned four = levels(row, step);
            return {widened(pick_bytes(four, 0, 0x1404)), widened(pick_bytes(four, 0, 0x3424))};
        } else if constexpr (F::SCALING == PLAIN_NUMBERS) {
            return {words[4 * step + row], words[4 * step + 2 + row]};
        } else {
            Line exact = line(row, step / 4);
            unsigned rounded = to_halves(exact.slope, exact.base), four = levels(row, step);
            return {on_line(pick_bytes(four, 0, 0x4140), rounded), on_line(pick_bytes(four, 0, 0x4342), rounded)};
        }
    }

    // The first operand of a step's `mma`. The second must have the same four columns of each slice.
    __forceinline__ uint4 operand(int step) const {
        uint2 upper = halves(0, step), lower = halves(1, step);
        return {upper.x, lower.x, upper.y, lower.y};
    }
};

// Those of the lane's two rows.
float2 row_factors(const Byte* panel) { return reinterpret_cast<const float2*>(panel)[quad()]; }
