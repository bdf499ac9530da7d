// Runs a launch's blocks in a seeded order.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <algorithm>
#include <numeric>

#include "races.h"
#include "scheduler.h"
#include "stacks.h"

namespace simulator {

size_t setting(const char* name, size_t usual) { return getenv(name) ? atoll(getenv(name)) : usual; }

// Shared memory ends as close to untouchable pages as its alignment allows.
static char* place_shared_memory(size_t bytes) {
    constexpr size_t ROOM = rounded(MOST_SHARED, PAGE), ALIGNMENT = 1024;
    static char* const room = reserve(3 * ROOM) + ROOM;
    [[maybe_unused]] static bool is_open = open_up(room, ROOM);
    return room + ROOM - rounded(bytes, ALIGNMENT);
}

// Kernels read their arguments, and the list of them, from memory that the hooks pass over.
static void** place_arguments(const Launch& launch) {
    [[maybe_unused]] static bool is_open = open_up(private_memory, ARGUMENT_ROOM);
    char* next = private_memory;
    auto list = reinterpret_cast<void**>(std::copy(launch.arguments.begin(), launch.arguments.end(), next));
    for (unsigned at = 0; unsigned size = launch.entry->parameter_sizes[at]; at++) {
        list[at] = next, next += rounded(size, ARGUMENT_ALIGNMENT);
    }
    return list;
}

static bool run_fresh_block(void** arguments, bool& has_any_waited) {
    bool* waits_end = has_waited + running->threads;
    std::fill(has_waited, waits_end, !running->is_programmatic);
    memset(shared, POISON, running->shared_bytes);
    races::begin_block();
    forget_warpgroups();
    bool is_whole = run_block(arguments);
    forget_copies();
    if (!is_whole) return print_fault(), false;
    has_any_waited |= std::find(has_waited, waits_end, true) != waits_end;
    return true;
}

bool run(const Launch& launch) {
    running = &launch, grid_size = launch.grid, block_size = {launch.threads, 1, 1};
    shared = place_shared_memory(launch.shared_bytes);
    void** arguments = place_arguments(launch);
    catch_signals();
    begin_accesses();

    order.seed(setting("SIMULATED_ORDER", 0) + 1);
    // Near seeds start alike.
    order.discard(3);
    size_t width = grid_size.x, area = width * grid_size.y, blocks = area * grid_size.z;
    size_t block = order() % blocks, stride = order();
    while (std::gcd(stride, blocks) != 1) stride++;

    bool is_whole = true, has_any_waited = false;
    for (size_t left = blocks; left > 0 && is_whole; left--, block = (block + stride) % blocks) {
        block_index = {unsigned(block % width), unsigned(block % area / width), unsigned(block / area)};
        is_whole = run_fresh_block(arguments, has_any_waited);
    }
    // Otherwise it could end before they do, and the next kernel would wait for it alone.
    if (is_whole && !has_any_waited) {
        fprintf(stderr, "simulator: %s: it ends without wait_for_earlier_kernels\n", running->name);
        is_whole = false;
    }
    running = nullptr;
    return is_whole;
}

}  // namespace simulator
