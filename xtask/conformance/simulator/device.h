// Lets the kernels compile as ordinary C++, and runs them a warp at a time, with a coroutine for each lane.

#include <math.h>
#include <setjmp.h>
#include <string.h>
#include <ucontext.h>

#include <utility>

#define __device__

struct Index {
    unsigned x;
};
static Index threadIdx, blockIdx, blockDim;

namespace simulator {

constexpr unsigned WARP = 32;

struct Lane {
    jmp_buf paused;
    bool is_waiting;
    unsigned long long offered, shown;
    char stack[1 << 16];
};

static Lane lanes[WARP];
static jmp_buf scheduler;
static void (*thread_body)(void**);
static void** thread_arguments;

static Lane& current() { return lanes[threadIdx.x % WARP]; }

// Unlike swapcontext, these make no system call.
[[gnu::noinline]] static void switch_to(jmp_buf next, jmp_buf own) {
    if (!_setjmp(own)) _longjmp(next, 1);
}

static void lane_loop() {
    for (;;) {
        current().is_waiting = false;
        switch_to(scheduler, current().paused);
        thread_body(thread_arguments);
    }
}

[[gnu::constructor]] static void start_lanes() {
    for (threadIdx.x = 0; threadIdx.x < WARP; threadIdx.x++) {
        ucontext_t context;
        getcontext(&context);
        context.uc_stack = {current().stack, 0, sizeof current().stack};
        makecontext(&context, lane_loop, 0);
        if (!_setjmp(scheduler)) setcontext(&context);
    }
}

// Fails if only some lanes come to a shuffle. They run backwards, so that no kernel can lean on their order.
static bool run_warp(unsigned first) {
    for (;;) {
        unsigned waiting = 0;
        for (unsigned lane = WARP; lane-- > 0;) {
            threadIdx.x = first + lane;
            switch_to(current().paused, scheduler);
            waiting += current().is_waiting;
        }
        if (waiting < WARP) return waiting == 0;
        for (Lane& lane : lanes) lane.shown = lane.offered;
    }
}

template <class... Parameters, size_t... AT>
static void call(void (*kernel)(Parameters...), void** arguments, std::index_sequence<AT...>) {
    kernel(*static_cast<Parameters*>(arguments[AT])...);
}

template <class... Parameters>
static void call(void (*kernel)(Parameters...), void** arguments) {
    call(kernel, arguments, std::index_sequence_for<Parameters...>());
}

static bool launch(void (*body)(void**), unsigned blocks, unsigned threads, void** arguments) {
    thread_body = body, thread_arguments = arguments, blockDim.x = threads;
    for (blockIdx.x = blocks; blockIdx.x-- > 0;) {
        for (unsigned first = 0; first < threads; first += WARP) {
            if (!run_warp(first)) return false;
        }
    }
    return true;
}

}  // namespace simulator

// What the driver finds under a kernel's name.
#define ENTRY(name) \
    extern "C" [[gnu::visibility("default")]] \
    bool launch_##name(unsigned blocks, unsigned threads, void** arguments) { \
        return simulator::launch([](void** given) { simulator::call(name, given); }, blocks, threads, arguments); \
    }

template <class T>
static T __shfl_sync(unsigned, T own, int source) {
    simulator::Lane& lane = simulator::current();
    memcpy(&lane.offered, &own, sizeof own);
    lane.is_waiting = true;
    simulator::switch_to(simulator::scheduler, lane.paused);
    memcpy(&own, &simulator::lanes[source % simulator::WARP].shown, sizeof own);
    return own;
}

template <class T>
static T __shfl_xor_sync(unsigned mask, T own, int distance) { return __shfl_sync(mask, own, threadIdx.x ^ distance); }

static float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
static unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
static int __float2int_rz(float x) { return x != x ? 0 : fmin(fmax(x, -0x1p31), 0x1p31 - 1); }
static int __popc(unsigned bits) { return __builtin_popcount(bits); }
static void atomicMin(int* word, int value) { *word = value < *word ? value : *word; }
