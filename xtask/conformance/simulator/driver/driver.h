// What the parts of the stand-in for NVIDIA's driver share. One call runs at a time, and has done its work on return.

#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "../card/card.h"

#define IN_CONTEXT \
    if (!context) return INVALID_CONTEXT; \
    std::lock_guard lock(busy)

#define TRY(call) \
    if (Result result = call) return result

namespace simulator {

enum Result {
    SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NO_DEVICE = 100, INVALID_DEVICE = 101, INVALID_IMAGE = 200,
    INVALID_CONTEXT = 201, INVALID_HANDLE = 400, ILLEGAL_STATE = 401, NOT_FOUND = 500, LAUNCH_FAILED = 719,
    CAPTURE_UNSUPPORTED = 900, CAPTURE_INVALIDATED = 901, CAPTURE_IMPLICIT = 906, CAPTURE_WRONG_THREAD = 908,
};

constexpr int MOST_CARDS = 16;

// A card's primary context.
struct Context {
    size_t taken;
};

inline std::mutex busy;
inline Context contexts[MOST_CARDS];
inline thread_local Context* context;

inline int current_card() { return context - contexts; }
inline int card_count() { return std::min<size_t>(setting("SIMULATED_CARDS", 1), MOST_CARDS); }
inline bool is_card(int card) { return card >= 0 && card < card_count(); }
inline size_t memory_size() { return setting("SIMULATED_MEMORY", size_t(8) << 30); }
unsigned most_shared_bytes();

// Appends a line to the file that SIMULATED_CALLS names.
void log_call(const char* call, const std::string& details);
inline void log_call(const char* call, size_t bytes) { log_call(call, std::to_string(bytes)); }

// A launch, copy or fill, with its arguments frozen.
struct Work {
    std::string name;
    std::function<Result()> perform;
    // Every word of its arguments, any of which may be an address.
    std::vector<const void*> words;
    // A launch's module, which may be unloaded before a graph is done with it.
    std::weak_ptr<void> module = {};
    bool is_launch = false;
    size_t bytes_read_back = 0;
};

struct Stream;

// Does the work, unless the stream is capturing.
Result submit(Stream* stream, const char* call, const std::string& details, Work work);
// For calls that a capture forbids. It spoils the capture, as on a card.
Result refuse_in_capture();

struct Reservation {
    size_t bytes;
    // Tells it from a later one at the same address.
    uint64_t number;
};

// The number of the reservation that holds an address, or 0.
uint64_t reservation_number(const void* address);

}  // namespace simulator
