// What the parts of the card do as launches, blocks and threads begin and end.

#pragma once

#include <random>

#include "card.h"

namespace simulator {

// Seeded by SIMULATED_ORDER at each launch.
inline std::minstd_rand order;

// Returns false if the block was abandoned.
bool run_block(void** arguments);
[[noreturn]] void abandon_block();

void catch_signals();
void print_fault();

void begin_accesses();
void forget_copies();
void forget_warpgroups();
void check_warpgroups_ended();

}  // namespace simulator
