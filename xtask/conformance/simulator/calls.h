// What a compiled module and the driver's library know of each other. It includes nothing, so modules build quickly.

#pragma once
#pragma GCC visibility push(default)

namespace simulator {

// A lane's operands and results travel in vector registers.
using Words = unsigned __attribute__((vector_size(16)));
using Floats = float __attribute__((vector_size(16)));

struct Index {
    unsigned x, y, z;
};

// What the driver finds under `entry_` and a kernel's name.
struct Entry {
    void (*body)(void** arguments);
    const unsigned* parameter_sizes;  // Ends with 0.
    unsigned most_threads;
    bool has_hooks;
};

// A `line` tells apart the places where all threads must be at the same instruction.
Words sync_block(bool vote, int line);
Words sync_warp();
Words shuffle(unsigned long long value, unsigned source);
Words ballot(bool vote);
Words warp_max(unsigned own);

Words load_matrices(const void* row, int line);
Words load_matrices_transposed(const void* row, int line);
Words mma(Words sums, Words a, unsigned b_low, unsigned b_high, int line);

void publish_to_tensor_cores();
Words warpgroup_begin(int line);
Words warpgroup_mma(float* sums, Words a, const void* b, int octets, int line);
Words warpgroup_commit(int line);
Words warpgroup_wait(unsigned pending, int line);

void copy_async(void* to, const void* from, bool is_read);
void commit_copies();
void wait_for_copies(unsigned pending);

void wait_for_earlier_kernels();
void prefetch(const void* from, unsigned bytes);
void announce_atomic(void* word, unsigned bytes);

[[gnu::const]] unsigned to_halves(float low, float high);
[[gnu::const]] unsigned on_line(unsigned pair, unsigned line);
unsigned pick_bytes(unsigned low, unsigned high, unsigned picks);

}  // namespace simulator

#pragma GCC visibility pop
