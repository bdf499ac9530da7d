// The cards and their contexts, as the SIMULATED_ variables describe them. A call on a thread with no context fails.

#include <stdio.h>
#include <string.h>

#include "driver.h"

namespace simulator {

enum DeviceAttribute {
    MULTIPROCESSORS = 16, CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76, SHARED_PER_MULTIPROCESSOR = 81,
    SHARED_PER_BLOCK_OPT_IN = 97, HAS_VIRTUAL_MEMORY = 102, HAS_MEMORY_POOLS = 115,
};

static int capability() { return setting("SIMULATED_CAPABILITY", 90); }

unsigned most_shared_bytes() {
    switch (capability()) {
        case 75: return 64 << 10;
        case 80: case 87: return 163 << 10;
        case 90: case 100: case 103: return 227 << 10;
        default: return 99 << 10;
    }
}

void log_call(const char* call, const std::string& details) {
    const char* path = getenv("SIMULATED_CALLS");
    if (FILE* file = path ? fopen(path, "a") : nullptr) fprintf(file, "%s %s\n", call, details.c_str()), fclose(file);
}

#pragma GCC visibility push(default)
extern "C" {

Result cuInit() { return card_count() ? SUCCESS : NO_DEVICE; }
Result cuDriverGetVersion(int* version) { return *version = setting("SIMULATED_DRIVER", 13000), SUCCESS; }
Result cuGetErrorString() { return INVALID_VALUE; }
Result cuDeviceGetCount(int* count) { return *count = card_count(), SUCCESS; }
Result cuDeviceGet(int* card, int ordinal) { return *card = ordinal, is_card(ordinal) ? SUCCESS : INVALID_DEVICE; }
Result cuDeviceGetName(char* name, int len, int card) { return snprintf(name, len, "Simulator %d", card), SUCCESS; }
Result cuDeviceTotalMem_v2(size_t* bytes) { return *bytes = memory_size(), SUCCESS; }
Result cuDevicePrimaryCtxRelease_v2() { return SUCCESS; }
Result cuCtxSetCurrent(Context* handle) { return context = handle, SUCCESS; }
Result cuCtxGetCurrent(Context** handle) { return *handle = context, SUCCESS; }

Result cuDevicePrimaryCtxRetain(Context** handle, int card) {
    if (!is_card(card)) return INVALID_DEVICE;
    return *handle = &contexts[card], SUCCESS;
}

Result cuDeviceGetAttribute(int* value, DeviceAttribute attribute, int card) {
    if (!is_card(card)) return INVALID_DEVICE;
    switch (attribute) {
        case MULTIPROCESSORS: return *value = setting("SIMULATED_MULTIPROCESSORS", 4), SUCCESS;
        case CAPABILITY_MAJOR: return *value = capability() / 10, SUCCESS;
        case CAPABILITY_MINOR: return *value = capability() % 10, SUCCESS;
        case SHARED_PER_MULTIPROCESSOR: return *value = most_shared_bytes() + (capability() >= 80) * 1024, SUCCESS;
        case SHARED_PER_BLOCK_OPT_IN: return *value = most_shared_bytes(), SUCCESS;
        case HAS_VIRTUAL_MEMORY: return *value = 1, SUCCESS;
        case HAS_MEMORY_POOLS: return *value = 0, SUCCESS;
    }
    return INVALID_VALUE;
}
}
#pragma GCC visibility pop

}  // namespace simulator
