// The memory that kernels may touch. The driver adds and removes it.

#pragma once

#include <map>
#include <memory>

#include "card.h"

namespace simulator {

// The card of page-locked host memory, which every card can reach.
constexpr int HOST = -1;

struct Region {
    size_t bytes;
    int card;
    // The card's memory behind a mapping. An allocation has none.
    std::shared_ptr<void> backing = nullptr;
    bool is_accessible = true;
    // The number of the last launch that wrote to it.
    uint64_t last_writer = 0;
};

inline std::map<char*, Region> regions;

// The entry of a map by start that holds an address, or null.
template <class Ranges>
auto holder(Ranges& ranges, const void* address) -> decltype(&*ranges.begin()) {
    auto next = ranges.upper_bound(static_cast<char*>(const_cast<void*>(address)));
    if (next == ranges.begin()) return nullptr;
    --next;
    return address < next->first + next->second.bytes ? &*next : nullptr;
}

// Whether accessible regions cover a range, which may span neighbouring mappings.
inline bool is_held(const void* start, size_t bytes) {
    for (auto at = static_cast<const char*>(start), end = at + bytes; at < end;) {
        auto found = holder(regions, at);
        if (!found || !found->second.is_accessible) return false;
        at = found->first + found->second.bytes;
    }
    return true;
}

}  // namespace simulator
