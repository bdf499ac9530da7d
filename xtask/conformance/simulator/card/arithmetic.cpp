// The instructions that a thread carries out alone on its registers.

#include <immintrin.h>

#include "card.h"

namespace simulator {

static Floats widened(unsigned pair) { return _mm_cvtph_ps(_mm_cvtsi32_si128(pair)); }

// A card has one NaN, with every bit set but the sign.
static unsigned narrowed(Floats values) {
    values = values == values ? values : Floats(Words{} + 0x7fffffff);
    return _mm_cvtsi128_si32(_mm_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

unsigned to_halves(float low, float high) { return narrowed(Floats{low, high}); }

// The product is exact in a float. The sum is rounded to odd, so that rounding it again to a half does no harm.
unsigned on_line(unsigned pair, unsigned line) {
    Floats parts = widened(line), product = widened(pair) * parts[0];
    Floats base = _mm_set1_ps(parts[1]), sum = product + base;
    Floats base_in_sum = sum - product, error = (product - (sum - base_in_sum)) + (base - base_in_sum);
    Words is_inexact = Words((error < 0) | (error > 0)), is_too_large = Words(error * sum < 0);
    return narrowed(Floats((Words(sum) + is_too_large) | (is_inexact & 1)));
}

unsigned pick_bytes(unsigned low, unsigned high, unsigned picks) {
    if (picks & 0x8888) NOTE_CALLER, fault("pick_bytes has a nibble above 7 in %#x", picks);
    unsigned spread = (picks & 0xff) | (picks & 0xff00) << 8;
    spread = (spread | spread << 4) & 0x07070707;
    return _mm_cvtsi128_si32(_mm_shuffle_epi8(__m128i(Words{low, high}), _mm_cvtsi32_si128(spread)));
}

}  // namespace simulator
