// How threads find their work, and how the 32 lanes of a warp combine theirs.

using Byte = unsigned char;
using Long = long long;
using Key = unsigned long long;

#define KERNEL extern "C" __global__ void

constexpr int LANES = 32;
constexpr unsigned ALL_LANES = 0xffffffff;

Long thread_index() { return Long(blockIdx.x) * blockDim.x + threadIdx.x; }
Long warp_index() { return thread_index() / LANES; }
int lane() { return threadIdx.x % LANES; }

// How many parts of this size hold `len` items.
constexpr int parts_of(int len, int size) { return (len + size - 1) / size; }

float infinity() { return __uint_as_float(0x7f800000); }

// Unlike fmaxf and fminf, these pass NaN on.
float larger(float a, float b) { return a > b || a != a ? a : b; }
float smaller(float a, float b) { return a < b || a != a ? a : b; }
float sum(float a, float b) { return a + b; }

// Every lane must call this, and each gets the result.
template <class T, class Combine>
T across_warp(T own, Combine combine) {
    for (int distance = LANES / 2; distance > 0; distance /= 2) {
        own = combine(own, __shfl_xor_sync(ALL_LANES, own, distance));
    }
    return own;
}

// Folds `item` of each position below `len`, with the whole warp.
template <class T, class Item, class Combine>
T fold(T start, int len, Item item, Combine combine) {
    for (Long at = lane(); at < len; at += LANES) start = combine(start, item(at));
    return across_warp(start, combine);
}

// Orders candidates by value with NaN highest, and then prefers the earlier. No candidate has the key 0.
Key rank(float value, unsigned position) {
    unsigned bits = __float_as_uint(value == 0 ? 0.0f : value);
    unsigned order = value != value ? ~0u : bits >> 31 ? ~bits : bits | 0x80000000;
    return Key(order) << 32 | ~position;
}

int position_of(Key key) { return ~unsigned(key); }
