// Checks each load and store. Kernels are built with -fsanitize=thread, and these are the hooks that it calls.

#include "accesses.h"

#include <dlfcn.h>
#include <string.h>

#include "races.h"
#include "regions.h"
#include "scheduler.h"
#include "stacks.h"

namespace simulator {

// A region that was lately looked up.
struct Known {
    Address start, end;
    Region* region;
};

static Known known[256];
// This launch's number, and that of the first launch that may still be running on a card.
static uint64_t launch_number, oldest_running = 1;

void drain() { oldest_running = launch_number + 1; }

void begin_accesses() {
    if (!running->is_programmatic) drain();
    launch_number++;
    memset(known, 0, sizeof known);
}

[[gnu::noinline]] static Known look_up(const void* address, size_t bytes, bool is_write) {
    const char* deed = is_write ? "writes" : "reads";
    if (auto found = holder(regions, address); found && is_held(address, bytes)) {
        auto& [start, region] = *found;
        if (region.card != running->card && region.card != HOST) fault("%s %p, on another card", deed, address);
        return {Address(start), Address(start) + region.bytes, &region};
    }
    static Region constants{0, HOST};
    Dl_info own, other;
    if (!is_write && dladdr(running->entry, &own) && dladdr(address, &other) && own.dli_fbase == other.dli_fbase) {
        Address page = Address(address) / PAGE * PAGE;
        return {page, page + PAGE, &constants};
    }
    fault("%s %zu bytes at %p, which is outside all memory", deed, bytes, address);
}

[[gnu::always_inline]] inline void check_global(const void* address, size_t bytes, bool is_write) {
    Address at = Address(address);
    Known& last = known[at / PAGE % std::size(known)];
    if (at < last.start || at + bytes > last.end) last = look_up(address, bytes, is_write);
    if (!has_waited[thread_index.x]) {
        if (is_write) fault("writes global memory before wait_for_earlier_kernels");
        if (last.region->last_writer >= oldest_running) {
            fault("reads an allocation that kernels write before wait_for_earlier_kernels");
        }
    }
    if (is_write) last.region->last_writer = launch_number;
}

// An address near shared memory is taken to be meant for it.
static bool is_shared(const void* address) { return Address(address) - Address(shared) + PAGE < MOST_SHARED + PAGE; }

[[gnu::always_inline]] inline size_t shared_offset(const void* address, size_t bytes, size_t alignment,
                                                   const char* instruction) {
    size_t offset = Address(address) - Address(shared);
    if (offset >= running->shared_bytes || offset + bytes > running->shared_bytes) {
        fault("%s at byte %td, outside the launch's %u bytes of shared memory", instruction, offset,
              running->shared_bytes);
    }
    if (offset % alignment) fault("a misaligned access: %s at byte %zu of shared memory", instruction, offset);
    return offset;
}

template <unsigned BYTES, bool IS_WRITE>
[[gnu::always_inline]] static inline void touch(const char* address, size_t bytes) {
    if (Address(address) - Address(private_memory) < PRIVATE_BYTES) return;
    NOTE_CALLER;
    if (!is_shared(address)) return check_global(address, bytes, IS_WRITE);
    size_t offset = shared_offset(address, bytes, 1, IS_WRITE ? "a write" : "a read");
    for (size_t at = offset; at < offset + bytes; at += BYTES) {
        IS_WRITE ? races::write<BYTES>(at) : races::read<BYTES>(at);
    }
}

void announce_atomic(void* word, unsigned bytes) {
    NOTE_CALLER;
    if (!is_shared(word)) return check_global(word, bytes, true);
    size_t offset = shared_offset(word, bytes, bytes, "an atomic");
    if (tracks_races()) races::update_atomically(offset, bytes);
}

void wait_for_earlier_kernels() { has_waited[thread_index.x] = true; }

void prefetch(const void* from, unsigned bytes) {
    NOTE_CALLER;
    if ((Address(from) | bytes) % 16) fault("a misaligned access: prefetch of %u bytes at %p", bytes, from);
    if (!is_held(from, bytes)) fault("prefetches %u bytes at %p, which is outside all memory", bytes, from);
}

#define HOOKS(BYTES) \
    EXPORTED void __tsan_read##BYTES(const char* address) { touch<BYTES, false>(address, BYTES); } \
    EXPORTED void __tsan_write##BYTES(const char* address) { touch<BYTES, true>(address, BYTES); }

extern "C" {
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
EXPORTED void __tsan_read_range(const char* address, size_t bytes) { touch<1, false>(address, bytes); }
EXPORTED void __tsan_write_range(const char* address, size_t bytes) { touch<1, true>(address, bytes); }
EXPORTED void __tsan_init() {}
}

}  // namespace simulator
