// Stands in for NVRTC. The machine code that it gives is a library for this processor, after its length.

#include <stdlib.h>

#include <filesystem>
#include <fstream>
#include <string>

// With the source in $1, and DEVICE_H naming device.h. Each kernel gets an entry.
static const char* BUILD = R"sh(sh -ec 'cd "$1"
c++ -E kernels.cpp | grep -oP "__global__ void \K\w+" | sed "s/.*/ENTRY(&)/" > entries
cat kernels.cpp entries | c++ -x c++ - -std=c++17 -O1 -shared -fPIC -fvisibility=hidden -fno-strict-aliasing \
    -U_FORTIFY_SOURCE -fcf-protection=none -D__global__= -include )sh" DEVICE_H R"sh( -o kernels.so' - )sh";

enum Result { SUCCESS = 0, COMPILATION = 6 };

extern "C" {

Result nvrtcVersion(int* major, int* minor) { return *major = 13, *minor = 999, SUCCESS; }
Result nvrtcCreateProgram(std::string** program, const char* text) { return *program = new std::string(text), SUCCESS; }
Result nvrtcDestroyProgram(std::string** program) { return delete *program, SUCCESS; }
Result nvrtcGetProgramLogSize(std::string*, size_t* len) { return *len = 1, SUCCESS; }
Result nvrtcGetProgramLog(std::string*, char* log) { return *log = 0, SUCCESS; }
Result nvrtcGetCUBINSize(std::string* program, size_t* len) { return *len = program->size(), SUCCESS; }
Result nvrtcGetCUBIN(std::string* program, char* image) { return program->copy(image, program->size()), SUCCESS; }

Result nvrtcCompileProgram(std::string* program) {
    std::string folder = std::filesystem::temp_directory_path() / "kernels-XXXXXX";
    if (!mkdtemp(folder.data())) return COMPILATION;
    std::ofstream(folder + "/kernels.cpp") << *program;
    bool is_built = system((BUILD + folder).c_str()) == 0;
    std::ifstream file(folder + "/kernels.so");
    std::string library(std::istreambuf_iterator<char>(file), {});
    size_t len = library.size();
    *program = std::string(reinterpret_cast<char*>(&len), sizeof len) + library;
    std::filesystem::remove_all(folder);
    return is_built ? SUCCESS : COMPILATION;
}
}
