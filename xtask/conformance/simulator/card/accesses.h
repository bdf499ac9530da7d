// Checks of what instructions do to memory.

#pragma once

#include "card.h"

namespace simulator {

// The offset of an operand that must be aligned and in shared memory.
size_t shared_offset(const void* address, size_t bytes, size_t alignment, const char* instruction);
void check_global(const void* address, size_t bytes, bool is_write);

inline bool tracks_races() { return running->entry->has_hooks; }

}  // namespace simulator
