// Loads what the stand-in for NVRTC makes, and launches its kernels.

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <map>

#include "driver.h"

namespace simulator {

constexpr unsigned USUAL_MOST_SHARED = 48 << 10;
constexpr int MOST_SHARED_ATTRIBUTE = 8, CARVEOUT_ATTRIBUTE = 9, PROGRAMMATIC_ATTRIBUTE = 6;

struct Module;

struct Function {
    std::string name;
    const Entry* entry;
    Module* module;
    unsigned most_shared = USUAL_MOST_SHARED;
};

// The file stays open while it is loaded, so that no other module gets its name and a fault can find its lines.
struct Module {
    int card, file;
    void* library = nullptr;
    std::map<std::string, Function> functions = {};

    ~Module() {
        if (library) dlclose(library);
        close(file);
    }
};

struct LaunchAttribute {
    int id;
    alignas(8) int value[16];
};

struct LaunchConfig {
    Index grid, block;
    unsigned shared_bytes;
    Stream* stream;
    const LaunchAttribute* attributes;
    unsigned attribute_count;
};

// Never destroyed, since a process may exit while another of its threads runs a kernel.
static auto& modules = *new std::map<Module*, std::shared_ptr<Module>>;

// Modules call into this library, which its user may have loaded privately.
static void share_symbols() {
    Dl_info self;
    if (dladdr(&busy, &self)) dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
}

// Each module holds a file, and there may be more than a process is first allowed.
static void allow_more_files() {
    rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) limit.rlim_cur = limit.rlim_max, setrlimit(RLIMIT_NOFILE, &limit);
}

// Why a card would refuse a launch, or null.
static const char* objection(const Function& function, const LaunchConfig& config) {
    auto [grid, block] = std::pair(config.grid, config.block);
    if (!grid.x || !grid.y || !grid.z) return "the grid is empty";
    if (grid.x >> 31 || grid.y >> 16 || grid.z >> 16) return "the grid is too large";
    if (!block.x || block.x % LANES || block.y != 1 || block.z != 1) return "a block is not one row of whole warps";
    if (block.x > std::min(function.entry->most_threads, MOST_THREADS)) return "a block exceeds the launch bounds";
    if (config.shared_bytes > function.most_shared) return "it asks for more shared memory than its limit";
    return nullptr;
}

static Result launch(const char* call, const Function* function, const LaunchConfig& config, void** arguments) {
    IN_CONTEXT;
    if (!function || !modules.count(function->module)) return INVALID_HANDLE;
    if (function->module->card != current_card()) return INVALID_HANDLE;
    if (const char* reason = objection(*function, config)) {
        return fprintf(stderr, "simulator: %s: %s\n", function->name.c_str(), reason), INVALID_VALUE;
    }
    Launch launch{function->name.c_str(), function->entry, current_card(), config.grid, config.block.x,
                  config.shared_bytes, false, {}};
    for (unsigned at = 0; at < config.attribute_count; at++) {
        if (config.attributes[at].id != PROGRAMMATIC_ATTRIBUTE) return INVALID_VALUE;
        launch.is_programmatic = config.attributes[at].value[0];
    }
    for (unsigned at = 0; unsigned size = launch.entry->parameter_sizes[at]; at++) {
        size_t start = launch.arguments.size();
        launch.arguments.resize(start + rounded(size, ARGUMENT_ALIGNMENT));
        memcpy(&launch.arguments[start], arguments[at], size);
    }
    if (launch.arguments.size() > MOST_ARGUMENT_BYTES) return INVALID_VALUE;
    auto first_word = reinterpret_cast<const void**>(launch.arguments.data());
    std::vector<const void*> words(first_word, first_word + launch.arguments.size() / sizeof(void*));
    auto perform = [launch] { return run(launch) ? SUCCESS : LAUNCH_FAILED; };
    Work work{function->name, perform, words, modules[function->module], true};
    return submit(config.stream, call, function->name, std::move(work));
}

#pragma GCC visibility push(default)
extern "C" {

Result cuModuleLoadData(Module** handle, const char* image) {
    IN_CONTEXT;
    size_t len;
    memcpy(&len, image, sizeof len);
    if (memcmp(image + sizeof len, "\177ELF", 4)) return INVALID_IMAGE;
    share_symbols(), allow_more_files();
    std::shared_ptr<Module> module(new Module{current_card(), memfd_create("kernels", MFD_CLOEXEC)});
    if (write(module->file, image + sizeof len, len) < 0) return INVALID_IMAGE;
    module->library = dlopen(("/proc/self/fd/" + std::to_string(module->file)).c_str(), RTLD_NOW);
    if (!module->library) return fprintf(stderr, "simulator: %s\n", dlerror()), INVALID_IMAGE;
    return modules[*handle = module.get()] = module, SUCCESS;
}

Result cuModuleUnload(Module* module) {
    IN_CONTEXT;
    return modules.erase(module) ? SUCCESS : INVALID_HANDLE;
}

Result cuModuleGetFunction(Function** function, Module* module, const char* name) {
    IN_CONTEXT;
    if (!modules.count(module)) return INVALID_HANDLE;
    auto entry = static_cast<const Entry*>(dlsym(module->library, ("entry_" + std::string(name)).c_str()));
    if (!entry) return NOT_FOUND;
    return *function = &module->functions.emplace(name, Function{name, entry, module}).first->second, SUCCESS;
}

Result cuFuncSetAttribute(Function* function, int attribute, unsigned value) {
    IN_CONTEXT;
    if (attribute == CARVEOUT_ATTRIBUTE) return SUCCESS;
    if (attribute != MOST_SHARED_ATTRIBUTE || value > most_shared_bytes()) return INVALID_VALUE;
    return function->most_shared = value, SUCCESS;
}

Result cuLaunchKernel(Function* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned x, unsigned y,
                      unsigned z, unsigned shared_bytes, Stream* stream, void** arguments) {
    LaunchConfig config{{grid_x, grid_y, grid_z}, {x, y, z}, shared_bytes, stream, nullptr, 0};
    return launch(__func__, function, config, arguments);
}

Result cuLaunchKernelEx(const LaunchConfig* config, Function* function, void** arguments) {
    return launch(__func__, function, *config, arguments);
}
}
#pragma GCC visibility pop

}  // namespace simulator
