// Stands in for NVIDIA's driver. SIMULATED_CAPABILITY and SIMULATED_MEMORY describe the card.
//
// New memory holds NaN, and a page that cannot be touched follows it. A call on a thread with no context fails.

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <map>
#include <mutex>
#include <string>

enum Result { SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_IMAGE = 200, INVALID_CONTEXT = 201,
              NOT_FOUND = 500, LAUNCH_FAILED = 719 };
enum Attribute { CAPABILITY_MAJOR = 75 };

using Kernel = bool (*)(unsigned blocks, unsigned threads, void** arguments);

constexpr size_t PAGE = 4096;

static std::mutex busy;
static thread_local void* context;
static std::map<char*, size_t> buffers;
static size_t taken;

static size_t setting(const char* name, size_t usual) { return getenv(name) ? atoll(getenv(name)) : usual; }
static size_t memory() { return setting("SIMULATED_MEMORY", size_t(8) << 30); }
static size_t rounded(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

static bool is_held(char* address, size_t bytes) {
    auto next = buffers.upper_bound(address);
    return next != buffers.begin() && (--next, address + bytes <= next->first + next->second);
}

static Result copy(void* to, const void* from, size_t bytes, bool fits) {
    return fits ? (memcpy(to, from, bytes), SUCCESS) : INVALID_VALUE;
}

#define IN_CONTEXT \
    if (!context) return INVALID_CONTEXT; \
    std::lock_guard lock(busy)

extern "C" {

Result cuInit() { return SUCCESS; }
Result cuDriverGetVersion(int* version) { return *version = 13000, SUCCESS; }
Result cuDeviceGet(int* device) { return *device = 0, SUCCESS; }
Result cuDeviceGetName(char* name, int len) { return strncpy(name, "Simulator", len), SUCCESS; }
Result cuDevicePrimaryCtxRetain(void** handle) { return *handle = &busy, SUCCESS; }
Result cuDevicePrimaryCtxRelease_v2() { return SUCCESS; }
Result cuCtxSetCurrent(void* handle) { return context = handle, SUCCESS; }
Result cuCtxSynchronize() { return context ? SUCCESS : INVALID_CONTEXT; }
Result cuGetErrorString() { return INVALID_VALUE; }

Result cuDeviceGetAttribute(int* value, Attribute attribute) {
    int capability = setting("SIMULATED_CAPABILITY", 90);
    return *value = attribute == CAPABILITY_MAJOR ? capability / 10 : capability % 10, SUCCESS;
}

Result cuMemGetInfo_v2(size_t* free, size_t* total) {
    IN_CONTEXT;
    return *total = memory(), *free = memory() - taken, SUCCESS;
}

Result cuMemAlloc_v2(char** address, size_t bytes) {
    IN_CONTEXT;
    if (bytes == 0) return INVALID_VALUE;
    if (bytes > memory() - taken) return OUT_OF_MEMORY;
    size_t mapped = rounded(bytes, PAGE);
    auto start = static_cast<char*>(mmap(0, mapped + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    if (mprotect(start, mapped, PROT_READ | PROT_WRITE)) return OUT_OF_MEMORY;
    memset(start, 0xff, mapped);
    buffers[*address = start + mapped - rounded(bytes, 16)] = bytes;
    return taken += bytes, SUCCESS;
}

Result cuMemFree_v2(char* address) {
    IN_CONTEXT;
    size_t bytes = buffers.extract(address).mapped();
    munmap(address - reinterpret_cast<size_t>(address) % PAGE, rounded(bytes, PAGE) + PAGE);
    return taken -= bytes, SUCCESS;
}

Result cuMemsetD8_v2(char* address, unsigned char byte, size_t bytes) {
    IN_CONTEXT;
    return is_held(address, bytes) ? (memset(address, byte, bytes), SUCCESS) : INVALID_VALUE;
}

Result cuMemcpyHtoD_v2(char* to, const void* from, size_t bytes) {
    IN_CONTEXT;
    return copy(to, from, bytes, is_held(to, bytes));
}

Result cuMemcpyDtoH_v2(void* to, char* from, size_t bytes) {
    IN_CONTEXT;
    return copy(to, from, bytes, is_held(from, bytes));
}

Result cuMemcpyDtoD_v2(char* to, char* from, size_t bytes) {
    IN_CONTEXT;
    return copy(to, from, bytes, is_held(to, bytes) && is_held(from, bytes));
}

// It takes only what nvrtc.cpp makes. The file stays open, so that no later module gets its name.
Result cuModuleLoadData(void** module, const char* image) {
    IN_CONTEXT;
    if (memcmp(image + sizeof(size_t), "\177ELF", 4)) return INVALID_IMAGE;
    int file = memfd_create("kernels", 0);
    if (write(file, image + sizeof(size_t), *reinterpret_cast<const size_t*>(image)) < 0) return INVALID_IMAGE;
    *module = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
    return *module ? SUCCESS : INVALID_IMAGE;
}

Result cuModuleUnload(void* module) {
    IN_CONTEXT;
    return dlclose(module), SUCCESS;
}

Result cuModuleGetFunction(void** kernel, void* module, const char* name) {
    IN_CONTEXT;
    *kernel = dlsym(module, ("launch_" + std::string(name)).c_str());
    return *kernel ? SUCCESS : NOT_FOUND;
}

Result cuLaunchKernel(Kernel kernel, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned, unsigned,
                      unsigned, void*, void** arguments) {
    IN_CONTEXT;
    if (blocks == 0 || blocks >> 31 || threads % 32 || threads > 1024) return INVALID_VALUE;
    return kernel(blocks, threads, arguments) ? SUCCESS : LAUNCH_FAILED;
}
}
