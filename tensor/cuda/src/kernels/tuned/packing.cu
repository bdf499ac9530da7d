// Packs a weight of type WEIGHT from its file's blocks, and reads rows of it back.

using Packed = Tile<WEIGHT>;
using Stored = Format<WEIGHT>;
static_assert(Packed::WORDS == WEIGHT_WORDS && Packed::HAS_BLOCK_SCALES == WEIGHT_HAS_BLOCK_SCALES);

// One of a lane's rows, as its file has it. Beyond the weight's edges, it is zeros.
struct Source {
    const Byte* blocks;
    int len;

    const Byte* block(int column) const { return blocks + column / WEIGHT_BLOCK_LEN * WEIGHT_BLOCK_BYTES; }

    Parts parts(int column) const {
        return column < len ? Stored::parts(block(column), column % WEIGHT_BLOCK_LEN) : Parts{};
    }

    // Takes slopes to below 2^-9, which is 2^15 for each subnormal, and bases to below 2^-2.
    Rescaling rescaling() const {
        constexpr bool IS_PLAIN = Stored::SCALING == PLAIN_NUMBERS;
        unsigned largest = 0;
        for (int column = place() * (IS_PLAIN ? 1 : 16); column < len; column += IS_PLAIN ? 4 : 64) {
            Parts found = parts(column);
            largest = max(largest, magnitude(found.scale * (found.sub_scale ? found.sub_scale : 1)));
            largest = max(largest, magnitude(found.base * (found.sub_base ? found.sub_base : 1) / 128));
        }
        largest = across_quad(largest, [](unsigned a, unsigned b) { return max(a, b); });
        if (WEIGHT == F8_E4M3) {
            // Its bits are only moved, which divides by 2^8 and makes a number of NaN. The row's factor undoes both.
            Rescaling moved(magnitude(1), -7);
            if (largest > magnitude(448)) moved.back = __uint_as_float(largest);
            return moved;
        }
        return WEIGHT == F16 ? Rescaling(magnitude(1), 1) : Rescaling(largest, IS_PLAIN ? 15 : -9);
    }
};

void put(Packed& tile, unsigned bit, unsigned bits) {
    tile.words[bit / 32] |= bits << bit % 32;
    if (bit % 32 > 0 && bits >> (32 - bit % 32)) tile.words[bit / 32 + 1] |= bits >> (32 - bit % 32);
}

template <class F>
void put_stream(Packed& tile, int row, const Byte* block, unsigned slice) {
    constexpr Codebook BOOK = F::book();
    constexpr Stream STREAM = BOOK;
    auto put_field = [&](Field field, unsigned from, unsigned to) {
        for (unsigned bit = from, item = 0; bit < to; bit += field.width) {
            put(tile, row * STREAM.end + bit, field.item(block + BOOK.first_word, slice, item++));
        }
    };
    for (unsigned item = 0; item < SLICE / BOOK.entry_len; item++) {
        put(tile, row * STREAM.end + item * STREAM.index_bits, BOOK.index(block, slice, item));
    }
    put_field(BOOK.signs, STREAM.signs, STREAM.sub_scales);
    put_field(BOOK.sub_scales, STREAM.sub_scales, STREAM.end);
}

void put_value(Packed& tile, int row, int at, Parts parts, float gain) {
    auto put_plane = [&](int first_word, int width, unsigned bits) {
        int step_bit = at / 4 * width;
        put(tile, 32 * (first_word + row * width + step_bit / 8) + at % 4 * 8 + step_bit % 8, bits);
    };
    if (Stored::BITS == 16) {
        put(tile, 32 * (at / 2 * 2 + row) + at % 2 * 16, to_halves(parts.scale * gain, 0));
    } else if (Stored::IS_LISTED) {
        put(tile, 4 * (SLICE * row + at), parts.level);
    } else {
        put_plane(0, Packed::LOW_BITS, parts.level % (1 << Packed::LOW_BITS));
        put_plane(2 * Packed::LOW_BITS, Packed::HIGH_BITS, parts.level >> Packed::LOW_BITS);
    }
}

void put_scales(Packed& tile, int row, Parts first, Parts second, float gain) {
    constexpr int SCALES = 32 * Packed::SCALES_WORD;
    float slope = first.scale * gain / SUBNORMAL, base = first.base * gain;
    bool has_bases = Stored::SCALING == SUB_LINE_FOR_32 || Stored::SCALING == SUB_LINE_FOR_16;
    tile.block_scales[row] = has_bases ? to_halves(slope, base * BASE_GAIN) : __float_as_uint(slope);
    auto put_bytes = [&](Byte low, Byte high) { put(tile, SCALES + 16 * row, low | high << 8); };
    switch (Stored::SCALING) {
        case SLOPE_FOR_32: return put(tile, SCALES + 16 * row, to_halves(slope * first.sub_scale, 0));
        case SLOPE_FOR_16: return put(tile, SCALES + 32 * row, to_halves(slope, second.scale * gain / SUBNORMAL));
        case LINE_FOR_32: return put(tile, SCALES + 32 * row, to_halves(slope, base));
        case SUB_SCALE_FOR_16: return put_bytes(first.sub_scale, second.sub_scale);
        case SUB_LINE_FOR_32: return put_bytes(first.sub_scale, first.sub_base);
        case SUB_LINE_FOR_16:
            return put_bytes(first.sub_scale | first.sub_base << 4, second.sub_scale | second.sub_base << 4);
        default: return;
    }
}

template <class F>
void put_slice(Packed& tile, int row, Source source, int first, float gain) {
    if (first >= source.len) return;
    if constexpr (F::SCALING == CODEBOOK) {
        put_stream<F>(tile, row, source.block(first), first % WEIGHT_BLOCK_LEN / SLICE);
    } else {
#pragma unroll 1
        for (int at = 0; at < SLICE; at++) put_value(tile, row, at, source.parts(first + at), gain);
    }
    put_scales(tile, row, source.parts(first), source.parts(first + SLICE / 2), gain);
}

// A warp packs one of `count` panels from `blocks`, which start at row `first_row` of a matrix. Each matrix of a weight
// starts a new panel.
KERNEL pack(Byte* panels, const Byte* blocks, int count, int first_row, int rows, int columns) {
    if (warp_index() >= count) return;
    int tiles = parts_of(columns, TILE_COLUMNS), each = parts_of(rows, PANEL_ROWS);
    int number = first_row / PANEL_ROWS + warp_index();
    Byte* panel = panels + warp_index() * (Packed::header_bytes(tiles) + tiles * Packed::BYTES);
    Source sources[2];
    float gains[2];
    for (int half = 0; half < 2; half++) {
        int row = number % each * PANEL_ROWS + quad() + 8 * half;
        Long earlier_rows = Long(number / each) * rows + row - first_row;
        Long row_bytes = columns / WEIGHT_BLOCK_LEN * WEIGHT_BLOCK_BYTES;
        sources[half] = {blocks + earlier_rows * row_bytes, row < rows ? columns : 0};
        Rescaling rescaling = sources[half].rescaling();
        gains[half] = rescaling.there;
        if (place() == 0) reinterpret_cast<float*>(panel)[2 * quad() + half] = rescaling.back;
    }
    for (int index = 0; index < tiles; index++) {
        Packed tile = {};
#pragma unroll 1
        for (int row = 0; row < 2; row++) {
            put_slice<Stored>(tile, row, sources[row], index * TILE_COLUMNS + place() * SLICE, gains[row]);
        }
        Byte* to = panel + Packed::header_bytes(tiles) + index * Packed::BYTES;
        for (int word = 0; word < Packed::WORDS; word++) {
            *reinterpret_cast<unsigned*>(to + Packed::word_at(word)) = tile.words[word];
        }
        if (Packed::HAS_BLOCK_SCALES && place() == 0) {
            uint2 both = {tile.block_scales[0], tile.block_scales[1]};
            *reinterpret_cast<uint2*>(panel + Packed::block_scales_at(index)) = both;
        }
    }
}

// A warp takes one tile of one row of the result, though only a quad of it holds that row.
KERNEL gather_packed(View result, const Byte* panels, View indices, Guard guard) {
    allow_next_kernel();
    wait_for_earlier_kernels();
    int tiles = parts_of(result.width(), TILE_COLUMNS), index = warp_index() % tiles;
    if (warp_index() / tiles >= result.rows()) return;
    int row = guard.pick(indices.integer(warp_index() / tiles));
    if (quad() != row % 8) return;
    const Byte* panel = panels + Long(row / PANEL_ROWS) * (Packed::header_bytes(tiles) + tiles * Packed::BYTES);
    Packed tile;
    tile.load(panel, tiles, index);
    bool is_lower = row % PANEL_ROWS >= 8;
    float factor = is_lower ? row_factors(panel).y : row_factors(panel).x;
    Row out = result.row(warp_index() / tiles);
#pragma unroll
    for (int step = 0; step < TILE_STEPS; step++) {
        uint2 halves = is_lower ? tile.halves(1, step) : tile.halves(0, step);
        float four[] = {low_half(halves.x), high_half(halves.x), low_half(halves.y), high_half(halves.y)};
#pragma unroll
        for (int at = 0; at < 4; at++) {
            int column = index * TILE_COLUMNS + place() * SLICE + 4 * step + at;
            if (column < result.width()) out[column] = four[at] * factor;
        }
    }
}
