#!/bin/sh
# Usage: compile.sh FOLDER. Builds kernels.so there from kernels.cu, with the compiler's flags in the file `options`.
set -eu
here=$(dirname "$0")
cd "$1"

c++ -x c++ -std=c++17 -E -P @options -D'__launch_bounds__(...)=@__VA_ARGS__@' kernels.cu -o expanded
echo >> kernels.cu
tr '\n' ' ' < expanded | grep -oP '__global__\s+void\s*\K(@[^@]*@)?\s*\w+' |
    sed -E 's/@(.*)@\s*(\w+)/\2, \1/; s/.*/SIMULATED_ENTRY(&, 1024)/' >> kernels.cu

# The driver's library has the hooks that the sanitisers call, so their own libraries stay out.
c++ -x c++ kernels.cu -std=c++17 @options -include "$here/device.h" -include "$here/ptx.h" -pipe -w -fmax-errors=10 \
    -O1 -g1 -mavx2 -mfma -mf16c -ffp-contract=off -fno-math-errno -fno-strict-aliasing -fwhole-program \
    -fno-exceptions -fno-asynchronous-unwind-tables -fcf-protection=none -fno-stack-protector \
    -shared -fPIC -fno-plt -fvisibility=hidden -nostdlib -lm -lc -lgcc -o kernels.so
