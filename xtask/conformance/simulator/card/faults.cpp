// Ends a launch at its first fault, whether a check or the processor found it, and says where it was.

#include <dlfcn.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <string>

#include "scheduler.h"

namespace simulator {

static char complaint[256];
static pthread_t launching_thread;
static struct sigaction earlier_actions[NSIG];

void fault(const char* format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(complaint, sizeof complaint, format, values);
    va_end(values);
    abandon_block();
}

static void on_signal(int number, siginfo_t* details, void* context) {
    if (!running || !pthread_equal(pthread_self(), launching_thread)) {
        // Not a kernel's: the instruction runs again, and the process's own handler gets it.
        sigaction(number, &earlier_actions[number], nullptr);
        return;
    }
    // Like a return address, a place lies after the start of its instruction.
    place = reinterpret_cast<char*>(static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_RIP]) + 1;
    if (number == SIGFPE) fault("an integer division by zero");
    // The alignment sanitiser traps with an illegal instruction, and aligned vector moves with no address.
    if (number == SIGILL || details->si_code == SI_KERNEL) fault("a misaligned access");
    fault("an access to %p, which is outside all memory", details->si_addr);
}

void catch_signals() {
    launching_thread = pthread_self();
    static bool is_caught;
    if (is_caught) return;
    is_caught = true;
    struct sigaction action = {};
    action.sa_sigaction = on_signal, action.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK;
    for (int number : {SIGSEGV, SIGFPE, SIGILL}) sigaction(number, &action, &earlier_actions[number]);
}

// The lines of the kernels at `place`, innermost first.
static std::string source_lines() {
    Dl_info module;
    int file;
    if (!dladdr(place, &module) || sscanf(module.dli_fname, "/proc/self/fd/%d", &file) != 1) return "";
    char text[512];
    size_t offset = Address(place) - 1 - Address(module.dli_fbase);
    snprintf(text, sizeof text, "addr2line -i -s -e /proc/%d/fd/%d %zx 2> /dev/null", getpid(), file, offset);
    std::string lines;
    FILE* output = popen(text, "r");
    while (output && fgets(text, sizeof text, output)) {
        if (strstr(text, ".cu:")) lines += (lines.empty() ? ", at " : " in ") + std::string(text, strcspn(text, " \n"));
    }
    if (output) pclose(output);
    return lines;
}

void print_fault() {
    fprintf(stderr, "simulator: %s: %s (thread %u of block (%u, %u, %u)%s)\n", running->name, complaint, thread_index.x,
            block_index.x, block_index.y, block_index.z, source_lines().c_str());
}

}  // namespace simulator
