// Lets one block run several plain kernels on one token. Their files follow, as the members of a `Thread`: so the
// block's threads can stand in for any number. The module ends with the kernel that calls them, with constant shapes.

// A norm of one long row, which a warp alone would be slow at.
template <int WIDTH>
__forceinline__ void normalise_in_block(View result, View x, View weight, const View* bias, float epsilon) {
    constexpr int EACH = parts_of(WIDTH, THREADS);
    float own[EACH] = {}, gains[EACH] = {}, total = 0, squares = 0;
    auto for_each = [](auto use) {
#pragma unroll
        for (int at = 0; at < EACH; at++) {
            if (at * THREADS + threadIdx.x < WIDTH) use(at, at * THREADS + threadIdx.x);
        }
    };
    for_each([&](int at, int column) { total += own[at] = x.row(0)[column], gains[at] = weight.row(0)[column]; });
    float mean = bias ? across_block(total, sum, 0) / WIDTH : 0;
    for_each([&](int at, int) { squares += (own[at] - mean) * (own[at] - mean); });
    float factor = 1 / sqrtf(across_block(squares, sum, 4 * LANES) / WIDTH + epsilon);
    for_each([&](int at, int column) {
        result.row(0)[column] = (own[at] - mean) * factor * gains[at] + (bias ? bias->row(0)[column] : 0);
    });
    __syncthreads();
}

template <int WIDTH>
__forceinline__ void wide_rms_norm(View result, View x, View weight, float epsilon) {
    normalise_in_block<WIDTH>(result, x, weight, nullptr, epsilon);
}

template <int WIDTH>
__forceinline__ void wide_layer_norm(View result, View x, View weight, View bias, float epsilon) {
    normalise_in_block<WIDTH>(result, x, weight, &bias, epsilon);
}

// Runs a plain kernel as so many threads, starting at the block's thread `first`, which begins a warp.
#define RUN(threads, first, call) \
    for (unsigned index = (threadIdx.x + THREADS - first) % THREADS; index < threads; index += THREADS) \
        Thread{index}.call

#undef KERNEL
#define KERNEL __forceinline__ void

struct Thread {
    unsigned number;

    Long thread_index() const { return number; }
    Long warp_index() const { return number / LANES; }
