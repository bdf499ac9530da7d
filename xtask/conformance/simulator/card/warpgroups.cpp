// wgmma. Each warp does its own 16 rows, as late as it may: at the wait that covers them.

#include <string.h>

#include <deque>

#include "accesses.h"
#include "fragments.h"
#include "races.h"
#include "scheduler.h"

namespace simulator {

constexpr unsigned GROUP_WARPS = 4, ROW_BYTES = 128, OCTET_BYTES = 8 * ROW_BYTES, PIECE = 16;

struct Product {
    Words a[LANES];
    float* sums[LANES];
    size_t b;
    unsigned octets, batch;
    races::Time barrier;

    // Where the first or second 8 halves of a column of b are. The swizzle mixes bits 7 to 9 into bits 4 to 6.
    size_t piece(unsigned column, unsigned second) const {
        size_t plain = b + column * ROW_BYTES + second * PIECE;
        return plain ^ plain / ROW_BYTES % 8 * PIECE;
    }
};

// A warp's products in flight, oldest first.
struct Products {
    std::deque<Product> list;
    unsigned closed_batches, issued;
    bool is_begun;
};

static Products products[MOST_WARPS];
static Product gathered;

static void complete(const Product& product) {
    LeftOperand a(product.a);
    for (unsigned octet = 0; octet < product.octets; octet++) {
        RightOperand b;
        for (unsigned column = 0; column < 8; column++) {
            for (unsigned second = 0; second < 2; second++) {
                size_t offset = product.piece(8 * octet + column, second);
                if (tracks_races()) races::read_by_tensor_cores(offset, product.barrier);
                auto pairs = reinterpret_cast<const unsigned*>(shared + offset);
                for (unsigned pair = 0; pair < 4; pair++) b.pairs[4 * second + pair][column] = pairs[pair];
            }
        }
        Words sums[LANES];
        for (unsigned lane = 0; lane < LANES; lane++) memcpy(&sums[lane], product.sums[lane] + 4 * octet, sizeof *sums);
        multiply_add(sums, a, b);
        for (unsigned lane = 0; lane < LANES; lane++) memcpy(product.sums[lane] + 4 * octet, &sums[lane], sizeof *sums);
    }
}

static const Instruction BEGIN{"warpgroup_begin", [](Words*) { products[own_warp()].is_begun = true; }};

static const Instruction ISSUE{"warpgroup_mma", [](Words* values) {
    Products& own = products[own_warp()];
    if (!own.is_begun) fault("warpgroup_mma has no warpgroup_begin before it");
    for (unsigned lane = 0; lane < LANES; lane++) {
        if (values[lane][0] != values[0][0]) fault("lanes give warpgroup_mma different addresses");
    }
    gathered.b = values[0][0], gathered.octets = values[0][1];
    gathered.batch = own.closed_batches, gathered.barrier = races::last_barrier();
    // The warps of a group read the same, so each checks a share.
    for (unsigned column = own_warp() % GROUP_WARPS; tracks_races() && column < 8 * gathered.octets;
         column += GROUP_WARPS) {
        races::check_published(gathered.piece(column, 0)), races::check_published(gathered.piece(column, 1));
    }
    own.list.push_back(gathered), own.issued++;
}};

static const Instruction COMMIT{"warpgroup_commit", [](Words*) {
    products[own_warp()].closed_batches++, products[own_warp()].is_begun = false;
}};

static const Instruction WAIT{"warpgroup_wait", [](Words* pending) {
    Products& own = products[own_warp()];
    for (; !own.list.empty() && own.closed_batches - own.list.front().batch > pending[0][0]; own.list.pop_front()) {
        complete(own.list.front());
    }
}};

void publish_to_tensor_cores() { races::publish(); }

Words warpgroup_begin(int line) {
    NOTE_CALLER;
    return take_part(BEGIN, line);
}

Words warpgroup_mma(float* sums, Words a, const void* b, int octets, int line) {
    NOTE_CALLER;
    size_t column = Address(b) % ROW_BYTES;
    const char* row = static_cast<const char*>(b) - column;
    size_t first_row = shared_offset(row, octets * OCTET_BYTES, OCTET_BYTES, ISSUE.name);
    if (column % (2 * PIECE)) fault("a misaligned access: warpgroup_mma at byte %zu of a row", column);
    gathered.a[own_lane()] = a, gathered.sums[own_lane()] = sums;
    return take_part(ISSUE, line, Words{unsigned(first_row + column), unsigned(octets)});
}

Words warpgroup_commit(int line) {
    NOTE_CALLER;
    return take_part(COMMIT, line);
}

Words warpgroup_wait(unsigned pending, int line) {
    NOTE_CALLER;
    return take_part(WAIT, line, Words{pending});
}

void forget_warpgroups() {
    for (unsigned at = 0; at < rounded(running->threads / LANES, GROUP_WARPS); at++) {
        products[at].list.clear(), products[at].issued = 0, products[at].is_begun = false;
    }
}

void check_warpgroups_ended() {
    for (unsigned at = 0; at < rounded(running->threads / LANES, GROUP_WARPS); at++) {
        if (!products[at].list.empty()) fault("warp %u ends with no warpgroup_wait for a warpgroup_mma", at);
        if (products[at].issued != products[at - at % GROUP_WARPS].issued) {
            fault("only some warps of group %u come to a warpgroup_mma", at / GROUP_WARPS);
        }
    }
}

}  // namespace simulator
