// Memory on a card, and page-locked memory on the host. New memory holds NaN, between pages that cannot be touched.

#include <string.h>

#include "../card/regions.h"
#include "../card/stacks.h"
#include "driver.h"

namespace simulator {

static Result allocate(char** address, size_t bytes, int card) {
    constexpr size_t ALIGNMENT = 256;
    if (bytes == 0) return INVALID_VALUE;
    TRY(refuse_in_capture());
    if (card != HOST && bytes > memory_size() - context->taken) return OUT_OF_MEMORY;
    size_t mapped = rounded(bytes, PAGE);
    char* start = reserve(mapped + 2 * PAGE);
    if (!start || !open_up(start += PAGE, mapped)) return OUT_OF_MEMORY;
    memset(start, POISON, mapped);
    *address = start + mapped - rounded(bytes, ALIGNMENT);
    regions.emplace(*address, Region{bytes, card});
    if (card != HOST) context->taken += bytes;
    return SUCCESS;
}

// The addresses stay reserved, so that a stale pointer never leads to newer memory.
static Result deallocate(char* address, bool is_host) {
    auto found = regions.find(address);
    if (found == regions.end() || found->second.backing) return INVALID_VALUE;
    if ((found->second.card == HOST) != is_host) return INVALID_VALUE;
    TRY(refuse_in_capture());
    reserve(rounded(found->second.bytes, PAGE), address - Address(address) % PAGE);
    if (!is_host) contexts[found->second.card].taken -= found->second.bytes;
    return regions.erase(found), SUCCESS;
}

#pragma GCC visibility push(default)
extern "C" {

Result cuMemGetInfo_v2(size_t* free, size_t* total) {
    IN_CONTEXT;
    return *total = memory_size(), *free = memory_size() - context->taken, SUCCESS;
}

Result cuMemAlloc_v2(char** address, size_t bytes) {
    IN_CONTEXT;
    return log_call(__func__, bytes), allocate(address, bytes, current_card());
}

Result cuMemHostAlloc(char** address, size_t bytes) {
    IN_CONTEXT;
    return log_call(__func__, bytes), allocate(address, bytes, HOST);
}

Result cuMemFree_v2(char* address) {
    IN_CONTEXT;
    return deallocate(address, false);
}

Result cuMemFreeHost(char* address) {
    IN_CONTEXT;
    return deallocate(address, true);
}
}
#pragma GCC visibility pop

}  // namespace simulator
