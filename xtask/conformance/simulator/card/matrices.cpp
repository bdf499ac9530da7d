// mma and ldmatrix, each done once for a whole warp.

#include "accesses.h"
#include "fragments.h"
#include "races.h"

namespace simulator {

// No other warp runs while a warp's lanes gather, so one set of operands serves all.
static Words a_fragments[LANES];
static RightOperand b_operand;
static size_t row_offsets[LANES];

static const Instruction MMA{"mma", [](Words* sums) { multiply_add(sums, LeftOperand(a_fragments), b_operand); }};

Words mma(Words sums, Words a, unsigned b_low, unsigned b_high, int line) {
    NOTE_CALLER;
    // A card that multiplies wrongly, for tests of what notices.
    static const bool IS_DEFECTIVE = setting("SIMULATED_DEFECT", 0);
    if (IS_DEFECTIVE) b_high = b_low;
    unsigned lane = own_lane();
    a_fragments[lane] = a;
    b_operand.pairs[lane % 4][lane / 4] = b_low, b_operand.pairs[lane % 4 + 4][lane / 4] = b_high;
    return take_part(MMA, line, sums);
}

// The reads belong to the whole warp: they follow all that its lanes did, and precede all that they will do.
static void note_rows_read() {
    if (!tracks_races()) return;
    for (size_t offset : row_offsets) races::read<16>(offset);
    races::sync_warp();
}

template <class T>
static T element(unsigned matrix, unsigned row, unsigned column) {
    return reinterpret_cast<const T*>(shared + row_offsets[8 * matrix + row])[column];
}

// Of each matrix, lane 4q + t gets columns 2t and 2t + 1 of row q.
static const Instruction LOAD{"load_matrices", [](Words* values) {
    note_rows_read();
    for (unsigned lane = 0; lane < LANES; lane++) {
        auto pair = [&](unsigned matrix) { return element<unsigned>(matrix, lane / 4, lane % 4); };
        values[lane] = Words{pair(0), pair(1), pair(2), pair(3)};
    }
}};

// Of each matrix, lane 4q + t gets rows 2t and 2t + 1 of column q.
static const Instruction LOAD_TRANSPOSED{"load_matrices_transposed", [](Words* values) {
    note_rows_read();
    for (unsigned lane = 0; lane < LANES; lane++) {
        auto half = [&](unsigned matrix, unsigned row) -> unsigned { return element<uint16_t>(matrix, row, lane / 4); };
        auto pair = [&](unsigned matrix) { return half(matrix, lane % 4 * 2) | half(matrix, lane % 4 * 2 + 1) << 16; };
        values[lane] = Words{pair(0), pair(1), pair(2), pair(3)};
    }
}};

Words load_matrices(const void* row, int line) {
    NOTE_CALLER;
    row_offsets[own_lane()] = shared_offset(row, 16, 16, LOAD.name);
    return take_part(LOAD, line);
}

Words load_matrices_transposed(const void* row, int line) {
    NOTE_CALLER;
    row_offsets[own_lane()] = shared_offset(row, 16, 16, LOAD_TRANSPOSED.name);
    return take_part(LOAD_TRANSPOSED, line);
}

}  // namespace simulator
