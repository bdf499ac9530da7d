// Lists the highest elements of each row, as `Shortlist` in `kvern-plan` lays them out.
//
// Elements are dealt to GROUPS groups. The floor is the LEAST-th highest of the groups' peaks, so at least so many
// reach it, and usually few more.

constexpr int THREADS = 1024, GROUPS = 256;

struct Shortlist {
    unsigned faults, len;
    struct { unsigned position; float value; } entries[MOST];
};

// Zeros of both signs have one order.
unsigned order_of(float value) { return rank(value, 0) >> 32; }

TUNED_KERNEL(THREADS / LANES, 1) shortlist(Shortlist* lists, const float* rows, int len) {
    constexpr int AT_ONCE = 16;
    unsigned *peaks = shared<unsigned>(), &floor = peaks[GROUPS], &count = peaks[GROUPS + 1];
    if (threadIdx.x < GROUPS + 2) peaks[threadIdx.x] = 0;
    __syncthreads();
    wait_for_earlier_kernels();
    const float* row = rows + Long(blockIdx.x) * len;
    auto for_each = [&](auto use) {
        for (int first = threadIdx.x; first < len; first += AT_ONCE * THREADS) {
            float values[AT_ONCE];
#pragma unroll
            for (int at = 0; at < AT_ONCE; at++) values[at] = row[min(first + at * THREADS, len - 1)];
#pragma unroll
            for (int at = 0; at < AT_ONCE; at++) {
                if (first + at * THREADS < len) use(first + at * THREADS, values[at]);
            }
        }
    };

    float peak = -infinity();
    unsigned largest = 0;
    for_each([&](int, float value) { peak = fmaxf(peak, value), largest = max(largest, magnitude(value)); });
    atomicMax(peaks + threadIdx.x % GROUPS, order_of(peak));
    bool has_faults = __syncthreads_or(largest >= magnitude(infinity()));
    if (threadIdx.x < GROUPS) {
        unsigned own = peaks[threadIdx.x], reaching = 0;
#pragma unroll 16
        for (int other = 0; other < GROUPS; other++) reaching += peaks[other] >= own;
        if (reaching >= LEAST) atomicMax(&floor, own);
    }
    __syncthreads();

    Shortlist& list = lists[blockIdx.x];
    const unsigned lowest = floor;
    if (order_of(peak) >= lowest) {
        for_each([&](int position, float value) {
            unsigned slot = order_of(value) >= lowest ? atomicAdd(&count, 1u) : MOST;
            if (slot < MOST) list.entries[slot] = {unsigned(position), value};
        });
    }
    __syncthreads();
    if (threadIdx.x == 0) list.faults = has_faults, list.len = count;
}
