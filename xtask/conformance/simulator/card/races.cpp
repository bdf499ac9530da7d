// Each byte keeps a stamp of its last write, of its reads and of its atomic updates: when, which warp and which lane.
// An access is ordered after a stamp by a later barrier, or by a later warp-wide instruction if the warp is the same.

#include "races.h"

#include <string.h>

#include <algorithm>

namespace simulator::races {

// A stamp is a sum of a time, a warp and a lane. Reads by several threads leave SEVERAL_LANES or SEVERAL_WARPS.
using Stamp = int;
constexpr Stamp LANE_BITS = 0x3f, WARP_BITS = 0xfc0, SEVERAL_LANES = 0x20, SEVERAL_WARPS = 0x800;
constexpr Time TICK = 0x1000, END_OF_TIME = 0x7fff0000;
constexpr Stamp IN_FLIGHT = 0x7fffffff;

alignas(64) static Stamp writes[MOST_SHARED], reads[MOST_SHARED], updates[MOST_SHARED];
static Time now = TICK, block_began, block_synced, warp_synced[MOST_WARPS];
// When each thread last published, and what that was at the last barrier.
static Time published[MOST_THREADS], released[MOST_THREADS];
static bool has_updates;

static Stamp own_stamp() { return now | own_warp() << 6 | own_lane(); }
static unsigned thread_of(Stamp stamp) { return (stamp & WARP_BITS) / 2 + (stamp & LANE_BITS); }

template <class Stamps>
static void clear(Stamps& stamps) { memset(stamps, 0, sizeof stamps); }

// When time runs out, all is forgotten. That can hide a race, but never invents one.
static Time tick() {
    if (now >= END_OF_TIME) {
        clear(writes), clear(reads), clear(updates), clear(warp_synced), clear(published), clear(released);
        now = block_began = block_synced = TICK;
    }
    return now += TICK;
}

void begin_block() { block_began = block_synced = tick(), has_updates = false; }
void sync_warp() { warp_synced[own_warp()] = tick(); }
void publish() { published[thread_index.x] = tick(); }
Time last_barrier() { return block_synced; }

void sync_block() {
    block_synced = tick();
    std::copy_n(published, running->threads, released);
}

// The running thread's view of stamps, one at a time or a vector of them.
struct Observer {
    Stamp own = own_stamp();
    Time block = block_synced, warp = warp_synced[own_warp()];

    template <class S>
    auto is_same_warp(S stamp) const { return ((stamp ^ own) & WARP_BITS) == 0; }

    template <class S>
    auto is_unordered(S stamp) const {
        return (stamp >= block) & ~(is_same_warp(stamp) & ((stamp < warp) | (((stamp ^ own) & LANE_BITS) == 0)));
    }

    template <class S>
    S joined(S stamp) const {
        S alone = S{} + own;
        return is_unordered(stamp) ? (is_same_warp(stamp) ? alone | SEVERAL_LANES : alone | SEVERAL_WARPS) : alone;
    }
};

// The stamps of up to 8 bytes, as one vector.
template <unsigned BYTES>
struct Run {
    static constexpr unsigned LEN = BYTES < 8 ? BYTES : 8;
    typedef Stamp Vector __attribute__((vector_size(LEN * sizeof(Stamp)), aligned(sizeof(Stamp))));

    static Vector& at(Stamp* stamps, size_t offset) { return *reinterpret_cast<Vector*>(stamps + offset); }

    static bool any(Vector flags) {
        if constexpr (LEN == 8) {
            using Eight = float __attribute__((vector_size(32)));
            return __builtin_ia32_movmskps256(Eight(flags));
        } else if constexpr (LEN == 4) {
            return __builtin_ia32_movmskps(Floats(flags));
        } else {
            uint64_t bits = 0;
            return memcpy(&bits, &flags, sizeof flags), bits;
        }
    }
};

[[noreturn]] static void report(const char* deed, size_t offset, const Stamp* earlier, const char* earlier_deed) {
    while (!Observer().is_unordered(earlier[offset])) offset++;
    Stamp stamp = earlier[offset];
    if (stamp == IN_FLIGHT) fault("%s byte %zu of shared memory before the wait for a copy to it", deed, offset);
    if (stamp & (SEVERAL_LANES | SEVERAL_WARPS)) {
        fault("race: %s byte %zu of shared memory, which several threads %s with no barrier between", deed, offset,
              earlier_deed);
    }
    fault("race: %s byte %zu of shared memory, which thread %u %s with no barrier between", deed, offset,
          thread_of(stamp), earlier_deed);
}

template <unsigned BYTES>
[[gnu::always_inline]] static inline void check(const Observer& observer, const char* deed, size_t offset,
                                                Stamp* earlier, const char* earlier_deed) {
    using R = Run<BYTES>;
    if (R::any(observer.is_unordered(R::at(earlier, offset)))) report(deed, offset, earlier, earlier_deed);
}

template <unsigned BYTES>
void read(size_t offset) {
    using R = Run<BYTES>;
    Observer observer;
    for (size_t at = offset; at < offset + BYTES; at += R::LEN) {
        check<BYTES>(observer, "reads", at, writes, "wrote");
        if (has_updates) check<BYTES>(observer, "reads", at, updates, "updated");
        R::at(reads, at) = observer.joined(R::at(reads, at));
    }
}

template <unsigned BYTES>
void write(size_t offset) {
    Observer observer;
    for (size_t at = offset; at < offset + BYTES; at += Run<BYTES>::LEN) {
        check<BYTES>(observer, "writes", at, writes, "wrote");
        check<BYTES>(observer, "writes", at, reads, "read");
        if (has_updates) check<BYTES>(observer, "writes", at, updates, "updated");
    }
    std::fill_n(writes + offset, BYTES, observer.own);
}

void update_atomically(size_t offset, unsigned bytes) {
    using R = Run<4>;
    Observer observer;
    has_updates = true;
    for (size_t at = offset; at < offset + bytes; at += R::LEN) {
        check<4>(observer, "updates", at, writes, "wrote");
        check<4>(observer, "updates", at, reads, "read");
        R::at(updates, at) = observer.joined(R::at(updates, at));
    }
}

void begin_copy(size_t offset) {
    write<16>(offset);
    std::fill_n(writes + offset, 16, IN_FLIGHT);
}

void end_copy(size_t offset) { std::fill_n(writes + offset, 16, own_stamp()); }

// The first byte stands for all. A write since the barrier is left for `read_by_tensor_cores` to report.
void check_published(size_t offset) {
    Stamp stamp = writes[offset];
    if (stamp >= block_began && stamp < block_synced && stamp >= released[thread_of(stamp)]) {
        fault("warpgroup_mma reads byte %zu of shared memory, which thread %u wrote with no publish_to_tensor_cores "
              "before the barrier", offset, thread_of(stamp));
    }
}

void read_by_tensor_cores(size_t offset, Time barrier) {
    using R = Run<16>;
    Observer observer;
    observer.own |= SEVERAL_LANES;
    for (size_t at = offset; at < offset + 16; at += R::LEN) {
        if (R::any(R::at(writes, at) >= barrier)) {
            fault("race: warpgroup_mma reads byte %zu of shared memory, which was written after the barrier before it",
                  at);
        }
        R::at(reads, at) = observer.joined(R::at(reads, at));
    }
}

}  // namespace simulator::races
