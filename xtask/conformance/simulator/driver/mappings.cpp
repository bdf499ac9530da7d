// Virtual memory: addresses that are reserved first, and given memory piece by piece.

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "../card/regions.h"
#include "../card/stacks.h"
#include "driver.h"

namespace simulator {

constexpr size_t GRANULE = 64 << 10;
constexpr int PINNED = 1, ON_DEVICE = 1, READ_AND_WRITE = 3;

struct Location {
    int kind, card;

    bool is_valid() const { return kind == ON_DEVICE && is_card(card); }
};

struct AllocationProperties {
    int kind, handle_kinds;
    Location location;
};

struct Access {
    Location location;
    int flags;
};

// A stretch of one file, so that it keeps its contents from one mapping to the next. It lives while it has a handle
// or a mapping.
struct Backing {
    size_t offset, bytes;
    int card;

    static int file() {
        static int number = memfd_create("card", MFD_CLOEXEC);
        return number;
    }

    void* map(char* at, int access) const {
        return mmap(at, bytes, access, MAP_SHARED | (at ? MAP_FIXED : 0), file(), offset);
    }

    ~Backing() {
        fallocate(file(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, bytes);
        contexts[card].taken -= bytes;
    }
};

static std::map<char*, Reservation> reservations;
static std::map<Backing*, std::shared_ptr<Backing>> handles;

uint64_t reservation_number(const void* address) {
    auto found = holder(reservations, address);
    return found ? found->second.number : 0;
}

static bool has_mappings(char* start, size_t bytes) {
    return holder(regions, start) || regions.lower_bound(start) != regions.lower_bound(start + bytes);
}

// Whether a range is exactly some whole mappings.
static bool is_whole_mappings(char* start, size_t bytes) {
    char* at = start;
    for (auto next = regions.find(at); at < start + bytes; next = regions.find(at += next->second.bytes)) {
        if (next == regions.end() || !next->second.backing) return false;
    }
    return bytes > 0 && at == start + bytes;
}

#pragma GCC visibility push(default)
extern "C" {

Result cuMemGetAllocationGranularity(size_t* bytes, const AllocationProperties* properties) {
    return *bytes = GRANULE, properties->location.is_valid() ? SUCCESS : INVALID_VALUE;
}

Result cuMemAddressReserve(char** address, size_t bytes, size_t alignment) {
    IN_CONTEXT;
    static uint64_t count;
    log_call(__func__, bytes);
    if (bytes == 0 || bytes % GRANULE || alignment & (alignment - 1)) return INVALID_VALUE;
    alignment = std::max(alignment, GRANULE);
    char* start = reserve(bytes + alignment);
    if (!start) return OUT_OF_MEMORY;
    *address = reinterpret_cast<char*>(rounded(Address(start), alignment));
    // One page stays behind it, as a guard.
    munmap(start, *address - start), munmap(*address + bytes + PAGE, start + alignment - *address - PAGE);
    return reservations[*address] = {bytes, ++count}, SUCCESS;
}

Result cuMemAddressFree(char* address, size_t bytes) {
    IN_CONTEXT;
    auto found = reservations.find(address);
    if (found == reservations.end() || found->second.bytes != bytes) return INVALID_VALUE;
    if (has_mappings(address, bytes)) return INVALID_VALUE;
    return munmap(address, bytes + PAGE), reservations.erase(found), SUCCESS;
}

Result cuMemCreate(Backing** handle, size_t bytes, const AllocationProperties* properties) {
    IN_CONTEXT;
    static size_t file_size;
    log_call(__func__, bytes);
    if (bytes == 0 || bytes % GRANULE || properties->kind != PINNED || !properties->location.is_valid()) {
        return INVALID_VALUE;
    }
    TRY(refuse_in_capture());
    int card = properties->location.card;
    if (bytes > memory_size() - contexts[card].taken || ftruncate(Backing::file(), file_size + bytes)) {
        return OUT_OF_MEMORY;
    }
    std::shared_ptr<Backing> backing(new Backing{file_size, bytes, card});
    file_size += bytes, contexts[card].taken += bytes;
    void* contents = backing->map(nullptr, PROT_WRITE);
    if (contents == MAP_FAILED) return OUT_OF_MEMORY;
    munmap(memset(contents, POISON, bytes), bytes);
    return handles[*handle = backing.get()] = backing, SUCCESS;
}

Result cuMemRelease(Backing* handle) {
    IN_CONTEXT;
    return handles.erase(handle) ? SUCCESS : INVALID_VALUE;
}

Result cuMemMap(char* address, size_t bytes, size_t offset, Backing* handle) {
    IN_CONTEXT;
    log_call(__func__, bytes);
    if (!handles.count(handle) || offset != 0 || bytes != handle->bytes || Address(address) % GRANULE) {
        return INVALID_VALUE;
    }
    uint64_t reservation = reservation_number(address);
    if (!reservation || reservation != reservation_number(address + bytes - 1) || has_mappings(address, bytes)) {
        return INVALID_VALUE;
    }
    if (handle->map(address, PROT_NONE) == MAP_FAILED) return OUT_OF_MEMORY;
    return regions.emplace(address, Region{bytes, handle->card, handles[handle], false}), SUCCESS;
}

Result cuMemSetAccess(char* address, size_t bytes, const Access* access, size_t count) {
    IN_CONTEXT;
    if (count != 1 || !access->location.is_valid() || access->flags != READ_AND_WRITE) return INVALID_VALUE;
    if (!is_whole_mappings(address, bytes) || regions.at(address).card != access->location.card) return INVALID_VALUE;
    for (char* at = address; at < address + bytes; at += regions.at(at).bytes) regions.at(at).is_accessible = true;
    return open_up(address, bytes) ? SUCCESS : OUT_OF_MEMORY;
}

Result cuMemUnmap(char* address, size_t bytes) {
    IN_CONTEXT;
    if (!is_whole_mappings(address, bytes)) return INVALID_VALUE;
    reserve(bytes, address);
    return regions.erase(regions.find(address), regions.lower_bound(address + bytes)), SUCCESS;
}
}
#pragma GCC visibility pop

}  // namespace simulator
