// The instructions by which the lanes of a warp exchange values.

#include <algorithm>

#include "card.h"

namespace simulator {

static const Instruction SHUFFLE{"a shuffle", [](Words* values) {
    Words offered[LANES];
    std::copy_n(values, LANES, offered);
    for (unsigned lane = 0; lane < LANES; lane++) values[lane] = offered[offered[lane][2] % LANES];
}};

static const Instruction BALLOT{"a vote", [](Words* values) {
    unsigned votes = 0;
    for (unsigned lane = 0; lane < LANES; lane++) votes |= values[lane][0] << lane;
    std::fill_n(values, LANES, Words{votes});
}};

static const Instruction WARP_MAX{"warp_max", [](Words* values) {
    unsigned largest = 0;
    for (unsigned lane = 0; lane < LANES; lane++) largest = std::max(largest, values[lane][0]);
    std::fill_n(values, LANES, Words{largest});
}};

// Lanes may meet in these from different lines.
Words shuffle(unsigned long long value, unsigned source) {
    NOTE_CALLER;
    return take_part(SHUFFLE, 0, Words{unsigned(value), unsigned(value >> 32), source});
}

Words ballot(bool vote) {
    NOTE_CALLER;
    return take_part(BALLOT, 0, Words{vote});
}

Words warp_max(unsigned own) {
    NOTE_CALLER;
    return take_part(WARP_MAX, 0, Words{own});
}

}  // namespace simulator
