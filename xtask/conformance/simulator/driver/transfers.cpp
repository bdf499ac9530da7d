// Copies and fills. Those without a stream use the null stream.

#include <string.h>

#include "../card/regions.h"
#include "driver.h"

namespace simulator {

enum Direction { UPLOAD, READ_BACK, WITHIN };

static Result copy(const char* call, Direction direction, void* to, const void* from, size_t bytes, Stream* stream) {
    IN_CONTEXT;
    auto fits = [=] {
        return (direction == READ_BACK || is_held(to, bytes)) && (direction == UPLOAD || is_held(from, bytes));
    };
    if (!fits()) return INVALID_VALUE;
    Work work{call, [=] { return fits() ? (drain(), memmove(to, from, bytes), SUCCESS) : INVALID_VALUE; }, {to, from}};
    work.bytes_read_back = direction == READ_BACK ? bytes : 0;
    return submit(stream, call, std::to_string(bytes), std::move(work));
}

static Result fill(const char* call, void* to, unsigned char byte, size_t bytes, Stream* stream) {
    IN_CONTEXT;
    if (!is_held(to, bytes)) return INVALID_VALUE;
    auto perform = [=] { return is_held(to, bytes) ? (drain(), memset(to, byte, bytes), SUCCESS) : INVALID_VALUE; };
    return submit(stream, call, std::to_string(bytes), {call, perform, {to}});
}

#define COPIES(name, direction) \
    Result cuMemcpy##name##_v2(void* to, const void* from, size_t bytes) { \
        return copy(__func__, direction, to, from, bytes, nullptr); \
    } \
    Result cuMemcpy##name##Async_v2(void* to, const void* from, size_t bytes, Stream* stream) { \
        return copy(__func__, direction, to, from, bytes, stream); \
    }

#pragma GCC visibility push(default)
extern "C" {

COPIES(HtoD, UPLOAD)
COPIES(DtoH, READ_BACK)
COPIES(DtoD, WITHIN)

Result cuMemsetD8_v2(void* to, unsigned char byte, size_t bytes) { return fill(__func__, to, byte, bytes, nullptr); }

Result cuMemsetD8Async(void* to, unsigned char byte, size_t bytes, Stream* stream) {
    return fill(__func__, to, byte, bytes, stream);
}
}
#pragma GCC visibility pop

}  // namespace simulator
