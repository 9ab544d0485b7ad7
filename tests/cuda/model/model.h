// The stand-in for libcuda: seven cards, under the driver that CUDA_MODEL_VERSION names.
//
// It copies memory and replays graphs, and refuses what such a card and driver would. It runs no
// kernel. Its symbols are all from CUDA 12.0, so a call of a later one fails under every version.

#pragma once

#include <string>

namespace model {

enum Status {
    success = 0,
    invalid_value = 1,
    out_of_memory = 2,
    invalid_device = 101,
    invalid_ptx = 218,
    unsupported_ptx_version = 222,
    illegal_state = 401,
    not_found = 500,
    illegal_address = 700,
    capture_unsupported = 900,
};

struct Card {
    const char* name;
    // The compute capability, as in sm_86.
    int capability;
    int units;
    // What a block may opt in to.
    int smem_per_block;
};

// As cuDriverGetVersion gives it: 12020 is CUDA 12.2.
int driver_version();

// The card of the calling thread's context.
const Card& current_card();

// Whether the driver would compile this PTX for the current card.
Status compile(const std::string& ptx);

}  // namespace model
