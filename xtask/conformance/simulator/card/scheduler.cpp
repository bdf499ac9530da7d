// Runs a block. Each lane of a warp runs until it needs the others; then the warp goes on, or another takes its turn.

#include "scheduler.h"

#include <algorithm>

#include "races.h"
#include "stacks.h"

namespace simulator {

// Once in this many warp-wide instructions, another warp may take a turn.
constexpr unsigned TURN = 16;

static const Instruction BLOCK_BARRIER{"__syncthreads", nullptr}, WARP_BARRIER{"__syncwarp", [](Words*) {}};

struct Warp {
    Words values[LANES];
    void* stacks[LANES];
    // A bit for each lane that has not returned, at its place in the order of lanes.
    unsigned live;
};

// Where the threads that have stopped so far are waiting.
struct Meeting {
    const Instruction* instruction;
    int line;
    unsigned count;
};

static Warp warps[MOST_WARPS];
static Warp* warp;
// A bit for each warp that can run, and each that is at the barrier.
static unsigned ready_warps, held_warps;
// The lanes of this warp that are still to run. Lane `place ^ flip` has each place in the order.
static unsigned lanes_to_run, flip;
static Meeting lanes_met, warps_met;
static bool any_vote, is_abandoned;
static void* launcher;
static void** block_arguments;

static unsigned warp_count() { return running->threads / LANES; }

static void pick_warp() {
    unsigned choices = ready_warps;
    for (unsigned skipped = order() % __builtin_popcount(choices); skipped > 0; skipped--) choices &= choices - 1;
    warp = &warps[__builtin_ctz(choices)];
}

static void leave_block() { switch_stacks(&warp->stacks[own_lane()], &launcher, Words{}); }

void abandon_block() {
    is_abandoned = true;
    leave_block();
    __builtin_unreachable();
}

static void open_barrier() {
    for (unsigned at = 0; at < warp_count(); at++) std::fill_n(warps[at].values, LANES, Words{any_vote});
    // One thread's wait for earlier kernels now holds for all.
    bool* end = has_waited + running->threads;
    if (std::find(has_waited, end, true) != end) std::fill(has_waited, end, true);
    races::sync_block();
    ready_warps = held_warps, held_warps = 0, any_vote = false, warps_met = {};
}

// Takes this warp out of the running, since it has ended or is at the barrier.
static void set_aside(Meeting met) {
    ready_warps &= ~(1u << own_warp());
    if (met.instruction) {
        if (warps_met.instruction && warps_met.line != met.line) {
            fault("deadlock: warps wait at different barriers, on lines %d and %d", warps_met.line, met.line);
        }
        warps_met = met, held_warps |= 1u << own_warp();
    }
    if (!ready_warps && !held_warps) check_warpgroups_ended(), leave_block();
    if (!ready_warps) open_barrier();
    pick_warp();
}

// Every lane of this warp has stopped.
[[gnu::noinline]] static void settle_warp() {
    Meeting met = lanes_met;
    lanes_met = {};
    if (!met.instruction || met.instruction == &BLOCK_BARRIER) {
        set_aside(met);
    } else {
        if (met.count < LANES && met.instruction != &WARP_BARRIER) {
            fault("only %u lanes of a warp come to %s", met.count, met.instruction->name);
        }
        races::sync_warp();
        met.instruction->carry_out(warp->values);
        if (order() % TURN == 0) pick_warp();
    }
    lanes_to_run = warp->live;
}

[[gnu::always_inline]] static inline Words run_next_lane(void** own_stack) {
    if (!lanes_to_run) settle_warp();
    unsigned lane = __builtin_ctz(lanes_to_run) ^ flip;
    lanes_to_run &= lanes_to_run - 1;
    thread_index.x = (warp - warps) * LANES + lane;
    return switch_stacks(own_stack, &warp->stacks[lane], warp->values[lane]);
}

[[gnu::always_inline]] inline Words take_part(const Instruction& instruction, int line, Words operand) {
    if (lanes_met.count++ == 0) {
        lanes_met.instruction = &instruction, lanes_met.line = line;
    } else if (lanes_met.instruction != &instruction || lanes_met.line != line) {
        fault("deadlock: this lane waits at %s, and others of its warp at a different instruction, %s",
              instruction.name, lanes_met.instruction->name);
    }
    warp->values[own_lane()] = operand;
    return run_next_lane(&warp->stacks[own_lane()]);
}

static void run_thread() {
    running->entry->body(block_arguments);
    warp->live &= ~(1u << (own_lane() ^ flip));
    run_next_lane(&warp->stacks[own_lane()]);
}

bool run_block(void** arguments) {
    for (unsigned thread = 0; thread < running->threads; thread++) {
        warps[thread / LANES].stacks[thread % LANES] = fresh_stack(thread, run_thread);
    }
    for (unsigned at = 0; at < warp_count(); at++) warps[at].live = ~0u;
    block_arguments = arguments, lanes_met = warps_met = {}, any_vote = is_abandoned = false;
    ready_warps = ~0u >> (MOST_WARPS - warp_count()), held_warps = 0;
    flip = order() % LANES, lanes_to_run = ~0u;
    pick_warp();
    run_next_lane(&launcher);
    return !is_abandoned;
}

Words sync_block(bool vote, int line) {
    NOTE_CALLER;
    any_vote |= vote;
    return take_part(BLOCK_BARRIER, line);
}

Words sync_warp() {
    NOTE_CALLER;
    return take_part(WARP_BARRIER, 0);
}

}  // namespace simulator
