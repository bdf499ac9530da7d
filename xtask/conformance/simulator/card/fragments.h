// A 16×16 by 16×8 product of halves, with the fragments of the PTX manual's mma.m16n8k16.
//
// Lane 4q + t holds pairs of neighbouring columns. Of `a`: row q, then q + 8, at columns 2t, and then both at 2t + 8.
// Of the sums: row q, then q + 8, at columns 2t. Of `b` it holds pairs of rows: 2t, then 2t + 8, in column q.

#pragma once

#include <immintrin.h>

#include "card.h"

namespace simulator {

struct LeftOperand {
    alignas(32) float lanes[LANES][8];

    explicit LeftOperand(const Words* fragments) {
        for (unsigned lane = 0; lane < LANES; lane++) {
            _mm256_store_ps(lanes[lane], _mm256_cvtph_ps(__m128i(fragments[lane])));
        }
    }

    float at(unsigned row, unsigned column) const {
        return lanes[row % 8 * 4 + column % 8 / 2][column / 8 * 4 + row / 8 * 2 + column % 2];
    }
};

struct RightOperand {
    // Rows 2p and 2p + 1 of each column.
    alignas(32) unsigned pairs[8][8];
};

inline void multiply_add(Words* sums, const LeftOperand& a, const RightOperand& b) {
    using Halves = short __attribute__((vector_size(32)));
    using Picks = int __attribute__((vector_size(32)));
    __m256 rows_of_b[16];
    for (unsigned pair = 0; pair < 8; pair++) {
        Halves mixed = *reinterpret_cast<const Halves*>(b.pairs[pair]);
        auto apart = __m256i(__builtin_shuffle(mixed, Halves{0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15}));
        rows_of_b[2 * pair] = _mm256_cvtph_ps(_mm256_castsi256_si128(apart));
        rows_of_b[2 * pair + 1] = _mm256_cvtph_ps(_mm256_extracti128_si256(apart, 1));
    }
    // The loop is unrolled so that the processor overlaps the rows' chains of additions.
#pragma GCC unroll 8
    for (unsigned quad = 0; quad < 8; quad++) {
        auto held = reinterpret_cast<float*>(sums + 4 * quad);
        __m256 left = _mm256_loadu_ps(held), right = _mm256_loadu_ps(held + 8);
        __m256 upper = __builtin_shuffle(left, right, Picks{0, 1, 4, 5, 8, 9, 12, 13});
        __m256 lower = __builtin_shuffle(left, right, Picks{2, 3, 6, 7, 10, 11, 14, 15});
#pragma GCC unroll 16
        for (unsigned inner = 0; inner < 16; inner++) {
            upper = _mm256_fmadd_ps(_mm256_set1_ps(a.at(quad, inner)), rows_of_b[inner], upper);
            lower = _mm256_fmadd_ps(_mm256_set1_ps(a.at(quad + 8, inner)), rows_of_b[inner], lower);
        }
        _mm256_storeu_ps(held, __builtin_shuffle(upper, lower, Picks{0, 1, 8, 9, 2, 3, 10, 11}));
        _mm256_storeu_ps(held + 8, __builtin_shuffle(upper, lower, Picks{4, 5, 12, 13, 6, 7, 14, 15}));
    }
}

}  // namespace simulator
