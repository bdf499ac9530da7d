// One value of a block, for each type. Blocks lie as in a GGUF file, so nothing in them is aligned.

unsigned two_bytes(const Byte* bytes) { return bytes[0] | bytes[1] << 8; }
unsigned four_bytes(const Byte* bytes) { return two_bytes(bytes) | two_bytes(bytes + 2) << 16; }

float from_half(unsigned half) {
    unsigned shifted = (half & 0x8000) << 16 | (half & 0x7fff) << 13;
    bool is_finite = (half & 0x7c00) != 0x7c00;
    return is_finite ? __uint_as_float(shifted) * 0x1p112f : __uint_as_float(shifted | 0x7f800000);
}

// The bits of an F8_E4M3, moved to their places in a half, stand for 2^-8 of its value.
float from_e4m3(unsigned code) { return from_half((code & 0x80) << 8 | (code & 0x7f) << 7) * 0x1p8f; }

float half_at(const Byte* bytes) { return from_half(two_bytes(bytes)); }

// An item of a plane in which STRIDE items take a byte each, and the next take the next bits of those bytes.
template <unsigned WIDTH, unsigned STRIDE>
int bits(const Byte* plane, unsigned item) {
    unsigned layer = item / STRIDE, layers = 8 / WIDTH;
    return plane[layer / layers * STRIDE + item % STRIDE] >> (layer % layers * WIDTH) & ((1 << WIDTH) - 1);
}

// A value is `scale * sub_scale * whole - base * sub_base`, where its level stands for a whole number.
struct Parts {
    int level;
    float scale;
    int sub_scale = 1;
    float base = 0;
    int sub_base = 0;
};

// What the levels of a type are multiplied by, and what is added.
enum Scaling {
    PLAIN_NUMBERS,
    SLOPE_FOR_32,
    SLOPE_FOR_16,
    LINE_FOR_32,
    SUB_SCALE_FOR_16,
    SUB_LINE_FOR_32,
    SUB_LINE_FOR_16,
    CODEBOOK,
};

template <Type>
struct Format;

// The whole numbers are the levels less CENTRE, unless a table lists them.
template <int LEVEL_BITS, int LEVEL_CENTRE, Scaling ITS_SCALING>
struct Levels {
    static constexpr int BITS = LEVEL_BITS, CENTRE = LEVEL_CENTRE;
    static constexpr Scaling SCALING = ITS_SCALING;
    static constexpr bool IS_LISTED = false;

    static int whole(int level) { return level - CENTRE; }
};

template <const signed char* TABLE, Scaling SCALING = SLOPE_FOR_32>
struct Listed : Levels<4, 128, SCALING> {
    static constexpr bool IS_LISTED = true;

    static int whole(int level) { return TABLE[level]; }
};

struct Signs : Levels<1, 1, SLOPE_FOR_32> {
    static int whole(int level) { return 2 * level - 1; }
};

using Numbers = Levels<16, 0, PLAIN_NUMBERS>;

template <Type TYPE>
float value(const Byte* block, unsigned at) {
    Parts parts = Format<TYPE>::parts(block, at);
    if (Format<TYPE>::SCALING == PLAIN_NUMBERS) return parts.scale;
    return parts.scale * parts.sub_scale * Format<TYPE>::whole(parts.level) - parts.base * parts.sub_base;
}

#define FORMAT(type, ...) \
    template <> struct Format<type> : __VA_ARGS__ { static Parts parts(const Byte*, unsigned); }; \
    Parts Format<type>::parts(const Byte* block, [[maybe_unused]] unsigned at)

FORMAT(F32, Numbers) { return {0, *reinterpret_cast<const float*>(block)}; }
FORMAT(I32, Numbers) { return {0, float(*reinterpret_cast<const int*>(block))}; }
FORMAT(F16, Numbers) { return {0, from_half(*reinterpret_cast<const unsigned short*>(block))}; }
FORMAT(BF16, Numbers) { return {0, __uint_as_float(two_bytes(block) << 16)}; }

FORMAT(F8_E4M3, Levels<8, 0, PLAIN_NUMBERS>) {
    return {block[0], (block[0] & 0x7f) == 0x7f ? __uint_as_float(0x7fc00000) : from_e4m3(block[0])};
}

FORMAT(Q1_0, Signs) { return {bits<1, 1>(block + 2, at), half_at(block)}; }
FORMAT(Q2_0, Levels<2, 1, SLOPE_FOR_32>) { return {bits<2, 1>(block + 2, at), half_at(block)}; }
FORMAT(Q8_0, Levels<8, 128, SLOPE_FOR_32>) { return {block[2 + at] ^ 128, half_at(block)}; }
FORMAT(Q4_0, Levels<4, 8, SLOPE_FOR_32>) { return {bits<4, 16>(block + 2, at), half_at(block)}; }

FORMAT(Q4_1, Levels<4, 0, LINE_FOR_32>) {
    return {bits<4, 16>(block + 4, at), half_at(block), 1, half_at(block + 2), -1};
}

FORMAT(Q5_0, Levels<5, 16, SLOPE_FOR_32>) {
    return {16 * bits<1, 1>(block + 2, at) + bits<4, 16>(block + 6, at), half_at(block)};
}

FORMAT(Q5_1, Levels<5, 0, LINE_FOR_32>) {
    return {16 * bits<1, 1>(block + 4, at) + bits<4, 16>(block + 8, at), half_at(block), 1, half_at(block + 2), -1};
}

FORMAT(Q2_K, Levels<2, 0, SUB_LINE_FOR_16>) {
    int group = block[at / 16];
    return {bits<2, 32>(block + 16, at), half_at(block + 80), group & 15, half_at(block + 82), group >> 4};
}

FORMAT(Q3_K, Levels<3, 4, SUB_SCALE_FOR_16>) {
    int sub_scale = 16 * bits<2, 4>(block + 104, at / 16) + bits<4, 8>(block + 96, at / 16) - 32;
    return {4 * bits<1, 32>(block, at) + bits<2, 32>(block + 32, at), half_at(block + 108), sub_scale};
}

// Q4_K and Q5_K have a scale and a base for each 32 values. The last four are pieced from spare bits.
Parts on_sub_line(const Byte* block, unsigned at, int level) {
    unsigned group = at / 32;
    const Byte* packed = block + 4 + group % 4;
    int scale = group < 4 ? packed[0] & 63 : (packed[8] & 15) | (packed[0] >> 6 << 4);
    int base = group < 4 ? packed[4] & 63 : (packed[8] >> 4) | (packed[4] >> 6 << 4);
    return {level, half_at(block), scale, half_at(block + 2), base};
}

FORMAT(Q4_K, Levels<4, 0, SUB_LINE_FOR_32>) { return on_sub_line(block, at, bits<4, 32>(block + 16, at)); }

FORMAT(Q5_K, Levels<5, 0, SUB_LINE_FOR_32>) {
    return on_sub_line(block, at, 16 * bits<1, 32>(block + 16, at) + bits<4, 32>(block + 48, at));
}

FORMAT(Q6_K, Levels<6, 32, SUB_SCALE_FOR_16>) {
    int sub_scale = static_cast<signed char>(block[192 + at / 16]);
    return {16 * bits<2, 32>(block + 128, at) + bits<4, 64>(block, at), half_at(block + 208), sub_scale};
}

FORMAT(MXFP4, Listed<MXFP4_VALUES>) {
    // The two lowest powers are subnormal.
    unsigned exponent = block[0], power = exponent < 2 ? (exponent + 1) << 21 : (exponent - 1) << 23;
    return {bits<4, 16>(block + 1, at), __uint_as_float(power)};
}

FORMAT(NVFP4, Listed<MXFP4_VALUES, SLOPE_FOR_16>) {
    // The listed values are doubled. A scale has no sign, and its NaN is zero.
    unsigned code = block[at / 16];
    return {bits<4, 8>(block + 4, at), code == 0x7f ? 0 : from_e4m3(code & 0x7f) / 2};
}

FORMAT(IQ4_NL, Listed<IQ4_VALUES>) { return {bits<4, 16>(block + 2, at), half_at(block)}; }

FORMAT(IQ4_XS, Listed<IQ4_VALUES>) {
    int sub_scale = 16 * bits<2, 1>(block + 2, at / 32) + bits<4, 1>(block + 4, at / 32) - 32;
    return {bits<4, 16>(block + 8, at), half_at(block), sub_scale};
}
