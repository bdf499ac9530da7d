#!/bin/sh
# Usage: build.sh FOLDER. Builds FOLDER/cuda/libcuda.so and FOLDER/nvrtc/libnvrtc.so, for x86-64 with AVX2.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
flags="-std=c++17 -Wall -Wextra -Werror -shared -fPIC -fvisibility=hidden"
mkdir -p "$1/cuda" "$1/nvrtc"

# As one unit, it builds sooner and the checks inline. It is never unloaded, since it handles signals.
printf '#include "%s"\n' "$here"/card/*.cpp "$here"/driver/*.cpp |
    c++ -x c++ - $flags -O2 -mavx2 -mfma -mf16c -fno-strict-aliasing -fcf-protection=none -fno-stack-protector \
        -Wl,-z,nodelete,-Bsymbolic -o "$1/cuda/libcuda.so"
c++ $flags -DCOMPILE="\"$here/compiler/compile.sh\"" "$here/compiler/nvrtc.cpp" -o "$1/nvrtc/libnvrtc.so"
