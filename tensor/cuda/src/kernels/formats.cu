// One value of a block, for each type. Blocks lie as in a GGUF file, so nothing in them is aligned.

unsigned two_bytes(const Byte* bytes) { return bytes[0] | bytes[1] << 8; }
unsigned four_bytes(const Byte* bytes) { return two_bytes(bytes) | two_bytes(bytes + 2) << 16; }

float from_half(unsigned half) {
    unsigned shifted = (half & 0x8000) << 16 | (half & 0x7fff) << 13;
    bool is_finite = (half & 0x7c00) != 0x7c00;
    return is_finite ? __uint_as_float(shifted) * 0x1p112f : __uint_as_float(shifted | 0x7f800000);
}

float half_at(const Byte* bytes) { return from_half(two_bytes(bytes)); }

// An item of a plane in which STRIDE items take a byte each, and the next take the next bits of those bytes.
template <unsigned WIDTH, unsigned STRIDE>
int bits(const Byte* plane, unsigned item) {
    unsigned layer = item / STRIDE, layers = 8 / WIDTH;
    return plane[layer / layers * STRIDE + item % STRIDE] >> (layer % layers * WIDTH) & ((1 << WIDTH) - 1);
}

// Q4_K and Q5_K have a scale and a base for each 32 values. The last four are pieced from spare bits.
float on_sub_scale(const Byte* block, unsigned at, int level) {
    unsigned group = at / 32;
    const Byte* packed = block + 4 + group % 4;
    int scale = group < 4 ? packed[0] & 63 : (packed[8] & 15) | (packed[0] >> 6 << 4);
    int base = group < 4 ? packed[4] & 63 : (packed[8] >> 4) | (packed[4] >> 6 << 4);
    return half_at(block) * scale * level - half_at(block + 2) * base;
}

template <Type>
float value(const Byte* block, unsigned at);

#define FORMAT(type) template <> float value<type>([[maybe_unused]] const Byte* block, [[maybe_unused]] unsigned at)

FORMAT(F32) { return *reinterpret_cast<const float*>(block); }
FORMAT(I32) { return *reinterpret_cast<const int*>(block); }
FORMAT(F16) { return from_half(*reinterpret_cast<const unsigned short*>(block)); }
FORMAT(BF16) { return __uint_as_float(two_bytes(block) << 16); }

FORMAT(Q8_0) { return half_at(block) * static_cast<signed char>(block[2 + at]); }
FORMAT(Q4_0) { return half_at(block) * (bits<4, 16>(block + 2, at) - 8); }
FORMAT(Q4_1) { return half_at(block) * bits<4, 16>(block + 4, at) + half_at(block + 2); }
FORMAT(Q5_0) { return half_at(block) * (16 * bits<1, 1>(block + 2, at) + bits<4, 16>(block + 6, at) - 16); }

FORMAT(Q5_1) {
    return half_at(block) * (16 * bits<1, 1>(block + 4, at) + bits<4, 16>(block + 8, at)) + half_at(block + 2);
}

FORMAT(Q2_K) {
    int group = block[at / 16];
    return half_at(block + 80) * (group & 15) * bits<2, 32>(block + 16, at) - half_at(block + 82) * (group >> 4);
}

FORMAT(Q3_K) {
    int sub_scale = 16 * bits<2, 4>(block + 104, at / 16) + bits<4, 8>(block + 96, at / 16) - 32;
    return half_at(block + 108) * sub_scale * (4 * bits<1, 32>(block, at) + bits<2, 32>(block + 32, at) - 4);
}

FORMAT(Q4_K) { return on_sub_scale(block, at, bits<4, 32>(block + 16, at)); }
FORMAT(Q5_K) { return on_sub_scale(block, at, 16 * bits<1, 32>(block + 16, at) + bits<4, 32>(block + 48, at)); }

FORMAT(Q6_K) {
    int sub_scale = static_cast<signed char>(block[192 + at / 16]);
    return half_at(block + 208) * sub_scale * (16 * bits<2, 32>(block + 128, at) + bits<4, 64>(block, at) - 32);
}

FORMAT(MXFP4) {
    // The two lowest powers are subnormal.
    unsigned exponent = block[0], power = exponent < 2 ? (exponent + 1) << 21 : (exponent - 1) << 23;
    return __uint_as_float(power) * MXFP4_VALUES[bits<4, 16>(block + 1, at)];
}

FORMAT(IQ4_NL) { return half_at(block) * IQ4_VALUES[bits<4, 16>(block + 2, at)]; }

FORMAT(IQ4_XS) {
    int sub_scale = 16 * bits<2, 1>(block + 2, at / 32) + bits<4, 1>(block + 4, at / 32) - 32;
    return half_at(block) * sub_scale * IQ4_VALUES[bits<4, 16>(block + 8, at)];
}
