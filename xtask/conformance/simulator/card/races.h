// Finds races in shared memory, whatever order the threads happen to run in. Offsets are in bytes from its start.

#pragma once

#include "card.h"

namespace simulator::races {

using Time = int;

void begin_block();
void sync_block();
void sync_warp();

// These are by the running thread.
template <unsigned BYTES> void read(size_t offset);
template <unsigned BYTES> void write(size_t offset);
void update_atomically(size_t offset, unsigned bytes);

// Between these two, nothing may touch a copy's 16 bytes.
void begin_copy(size_t offset);
void end_copy(size_t offset);

// Tensor cores may read 16 bytes only if they were published before a barrier, and have not been written since.
Time last_barrier();
void publish();
void check_published(size_t offset);
void read_by_tensor_cores(size_t offset, Time barrier);

}  // namespace simulator::races
