// Kernels that show how launches, graphs and memory behave.

#define KERNEL extern "C" __global__ void

struct Addition {
    const unsigned* from;
    unsigned* to;
    unsigned long long amount;
};

// Each thread adds to one word.
KERNEL __launch_bounds__(64, 1) add(const __grid_constant__ Addition addition) {
    unsigned word = addition.from[threadIdx.x];
    wait_for_earlier_kernels();
    addition.to[threadIdx.x] = word + addition.amount;
}

// Lists the warps of the grid in the order that they pass a barrier. The first word counts them.
KERNEL take_tickets(unsigned* list) {
    __syncthreads();
    unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    if (threadIdx.x % 32 == 0) list[1 + atomicAdd(list, 1)] = (block * blockDim.x + threadIdx.x) / 32;
}

// Each block gives the word that it finds in shared memory, and leaves another there.
KERNEL find_shared(unsigned* found) {
    unsigned* cell = reinterpret_cast<unsigned*>(shared_memory());
    if (threadIdx.x == 0) found[blockIdx.x] = *cell, *cell = 0;
}
