// Stands in for NVRTC. The machine code that it gives is a library for this processor, after its length.

#include <stdlib.h>

#include <filesystem>
#include <fstream>
#include <string>

enum Result { SUCCESS = 0, INVALID_OPTION = 5, COMPILATION = 6 };

struct Program {
    std::string text, log, image;
};

static const char* HOOKS = "-fsanitize=thread,alignment -fsanitize-undefined-trap-on-error "
                           "--param=tsan-instrument-func-entry-exit=0";

static bool has_hooks() { return !getenv("SIMULATED_CHECKS") || atoi(getenv("SIMULATED_CHECKS")); }

static std::string contents(const std::string& path) {
    std::ifstream file(path);
    return {std::istreambuf_iterator<char>(file), {}};
}

// What g++ should be told for one of NVRTC's options.
static std::string flags_for(const std::string& option) {
    const std::string TARGET = "--gpu-architecture=sm_";
    if (option.rfind("-D", 0) == 0) return "'" + option + "'";
    if (option.rfind(TARGET, 0) != 0) return "";
    std::string target = option.substr(TARGET.size());
    std::string flag = "-D__CUDA_ARCH__=" + std::to_string(atoi(target.c_str()) * 10);
    return target == "90a" ? flag + " -D__CUDA_ARCH_FEAT_SM90_ALL" : flag;
}

#pragma GCC visibility push(default)
extern "C" {

// The version keeps modules with and without hooks apart in a cache.
Result nvrtcVersion(int* major, int* minor) { return *major = 13, *minor = has_hooks() ? 999 : 998, SUCCESS; }
Result nvrtcCreateProgram(Program** program, const char* text) { return *program = new Program{text, "", ""}, SUCCESS; }
Result nvrtcDestroyProgram(Program** program) { return delete *program, SUCCESS; }
Result nvrtcGetProgramLogSize(Program* program, size_t* len) { return *len = program->log.size() + 1, SUCCESS; }
Result nvrtcGetProgramLog(Program* program, char* log) { return log[program->log.copy(log, -1)] = 0, SUCCESS; }
Result nvrtcGetCUBINSize(Program* program, size_t* len) { return *len = program->image.size(), SUCCESS; }
Result nvrtcGetCUBIN(Program* program, char* image) { return program->image.copy(image, -1), SUCCESS; }

Result nvrtcCompileProgram(Program* program, int count, const char** options) {
    std::string flags = std::string("-DSIMULATED ") + (has_hooks() ? HOOKS : "");
    for (int at = 0; at < count; at++) flags += " " + flags_for(options[at]);
    if (flags.find("-D__CUDA_ARCH__") == flags.npos) return INVALID_OPTION;

    std::string folder = std::filesystem::temp_directory_path() / "kernels-XXXXXX";
    if (!mkdtemp(folder.data())) return COMPILATION;
    std::ofstream(folder + "/kernels.cu") << program->text;
    std::ofstream(folder + "/options") << flags;
    bool is_built = system(("sh '" COMPILE "' '" + folder + "' 2> '" + folder + "/log'").c_str()) == 0;
    std::string library = contents(folder + "/kernels.so");
    size_t len = library.size();
    program->image = std::string(reinterpret_cast<char*>(&len), sizeof len) + library;
    program->log = contents(folder + "/log");
    std::filesystem::remove_all(folder);
    return is_built ? SUCCESS : COMPILATION;
}
}
#pragma GCC visibility pop
