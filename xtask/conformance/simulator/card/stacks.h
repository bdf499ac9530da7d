// The threads' stacks, and the switch between them.

#pragma once

#include <sys/mman.h>

#include "card.h"

// Saves this stack's pointer and takes up another, where the call that left it returns `result`. It goes back with a
// jump: the lanes of a warp resume at one place, which the processor predicts for a jump but not for a return.
extern "C" simulator::Words switch_stacks(void** own, void** next, simulator::Words result);
asm(R"(
    .pushsection .text
    .p2align 4
switch_stacks:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov (%rsi), %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    pop %rax
    jmp *%rax
    .popsection
)");

namespace simulator {

// The odd page spreads the stacks over the caches' sets.
constexpr size_t STACK = (256 << 10) + PAGE, ARGUMENT_ROOM = 64 << 10;
constexpr size_t PRIVATE_BYTES = MOST_THREADS * STACK + ARGUMENT_ROOM;

inline char* reserve(size_t bytes, char* at = nullptr) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0);
    void* start = mmap(at, bytes, PROT_NONE, flags, -1, 0);
    return start == MAP_FAILED ? nullptr : static_cast<char*>(start);
}

inline bool open_up(char* start, size_t bytes) { return mprotect(start, bytes, PROT_READ | PROT_WRITE) == 0; }

// The launch's arguments and then the stacks: all that needs no checks, in one range.
inline char* const private_memory = reserve(PRIVATE_BYTES);

// A stack on which `switch_stacks` enters `start`. A page that cannot be touched lies below it.
inline void* fresh_stack(unsigned thread, void (*start)()) {
    constexpr int SAVED_REGISTERS = 6;
    static bool is_open[MOST_THREADS];
    char* bottom = private_memory + ARGUMENT_ROOM + thread * STACK;
    if (!is_open[thread]) is_open[thread] = open_up(bottom + PAGE, STACK - PAGE);
    auto top = reinterpret_cast<void**>(bottom + STACK - thread % LANES * 128);
    top[-2] = reinterpret_cast<void*>(start);
    return top - 2 - SAVED_REGISTERS;
}

}  // namespace simulator
