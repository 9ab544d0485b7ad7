// The stand-in for libcuda: seven cards, under the driver that CUDA_MODEL_VERSION names.
//
// It copies memory and replays graphs, and refuses what such a card and driver would. It runs
// kernels only under CUDA_MODEL_RUN, on the interpreter in ptx/. Its symbols are all from CUDA 12.0,
// so a call of a later one fails under every version.

#pragma once

#include <cstdint>
#include <cstdlib>
#include <functional>
#include <string>
#include <vector>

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
    // For a kernel's fault. anygemm doesn't take the device for lost after it, so later cases still run.
    failed_assertion = 710,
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

// The variable's value, or null if it is unset or empty.
inline const char* setting(const char* name) {
    const char* value = std::getenv(name);
    return value && *value ? value : nullptr;
}

// As cuDriverGetVersion gives it: 12020 is CUDA 12.2.
int driver_version();

// The card of the calling thread's context.
const Card& current_card();

// Whether the driver would compile this PTX for the current card.
Status compile(const std::string& ptx);

// The text as the script in CUDA_MODEL_EDIT leaves it, for tests that a faulty kernel is caught.
std::string edited(const std::string& ptx);

struct Range {
    uintptr_t start, end;
};

// The last allocation that starts at or before `address`, or an empty range if that was freed.
Range allocation_at(uintptr_t address);

struct Launch {
    unsigned blocks, threads, smem_bytes;
    std::vector<uint8_t> arguments;
};

using Kernel = std::function<Status(const Launch&)>;

// What runs this PTX, or null after saying why nothing can. A build without the interpreter lacks the symbol.
[[gnu::weak]] Kernel interpret(const std::string& ptx);

}  // namespace model
