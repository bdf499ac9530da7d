// The state of the running launch. Blocks run one after another, with a coroutine for each thread.

#pragma once

#include <stddef.h>
#include <stdint.h>

#include <vector>

#include "../calls.h"

#define EXPORTED [[gnu::visibility("default")]]
// Opens each function that kernels call, so that a fault can name their line.
#define NOTE_CALLER simulator::place = __builtin_return_address(0)

namespace simulator {

using Address = uintptr_t;

constexpr unsigned LANES = 32, MOST_THREADS = 1024, MOST_WARPS = MOST_THREADS / LANES;
constexpr size_t PAGE = 4096, MOST_SHARED = 227 << 10, MOST_ARGUMENT_BYTES = 32764;
// Any float or half made of this byte is NaN.
constexpr int POISON = 0xff;

constexpr size_t rounded(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }
size_t setting(const char* name, size_t usual);

struct Launch {
    const char* name;
    const Entry* entry;
    int card;
    Index grid;
    unsigned threads, shared_bytes;
    bool is_programmatic;
    // Each parameter's bytes, from a multiple of ARGUMENT_ALIGNMENT.
    std::vector<char> arguments;
};
constexpr size_t ARGUMENT_ALIGNMENT = 64;

// Runs every block, or prints the first fault and returns false.
bool run(const Launch& launch);
// Says that every kernel so far has ended before the next begins.
void drain();

[[noreturn, gnu::cold, gnu::format(printf, 1, 2)]] void fault(const char* format, ...);

// What a warp does once all its lanes have come. It turns their values from operands into results.
struct Instruction {
    const char* name;
    void (*carry_out)(Words* values);
};

// Lets other threads run until the instruction is done, and gives this lane's result.
Words take_part(const Instruction& instruction, int line, Words operand = Words{});

inline const Launch* running;
// The address, in the kernel's code, of its last call to this library.
inline const void* place;
// Whether each thread may touch what earlier kernels write.
inline bool has_waited[MOST_THREADS];

EXPORTED inline Index thread_index asm("simulated_thread"), block_index asm("simulated_block");
EXPORTED inline Index block_size asm("simulated_threads"), grid_size asm("simulated_blocks");
EXPORTED inline char* shared asm("simulated_shared");

inline unsigned own_lane() { return thread_index.x % LANES; }
inline unsigned own_warp() { return thread_index.x / LANES; }

}  // namespace simulator
