// What an instruction works on: its warp, and through it the block and the launch.

#pragma once

#include <bit>
#include <deque>
#include <type_traits>

#include "../model.h"
#include "program.h"

namespace ptx {

// What nothing has written. It is a NaN in every float type, and as an address it is outside all memory.
constexpr uint8_t JUNK = 0xff;

struct alignas(64) Row {
    uint32_t lanes[LANES];
};

// For each instruction, over a launch.
struct Count {
    uint64_t executions, smem_passes, conflicts;
};

struct Block {
    const Program& program;
    const model::Launch& launch;
    uint32_t index = 0;
    std::vector<uint8_t> smem = {};
    // The allocations that the launch has touched so far.
    std::vector<model::Range> ranges = {};
    // Empty unless the launch is profiled.
    std::vector<Count> counts = {};
};

// A `cp.async` that hasn't landed.
struct Copy {
    uint8_t* to;
    uint32_t bytes, group;
    uint8_t data[16];
};

struct Warp {
    Block* block;
    Row* rows;

    // The `active` lanes go on at instruction `next`. Others wait at later ones, or have ended.
    uint32_t next;
    Mask active, alive;
    std::map<uint32_t, Mask> parked;

    // The barrier that the warp has just reached, the threads that it counts (0 for all), and whether it waits there.
    struct Arrival {
        int barrier = -1;
        uint32_t threads = 0;
        bool waits = false;
    } arrival;

    std::deque<Copy> copies[LANES];
    uint32_t groups[LANES];

    template <class T>
    T get(Operand operand, int lane) const {
        uint32_t low = rows[operand.row].lanes[lane];
        if constexpr (sizeof(T) == 8) return std::bit_cast<T>(low | uint64_t(rows[operand.row + 1].lanes[lane]) << 32);
        else if constexpr (sizeof(T) == 4) return std::bit_cast<T>(low);
        else return T(low);
    }

    template <class T>
    void set(Operand operand, const T (&values)[LANES], Mask mask) {
        for (size_t half = 0; 4 * half < sizeof(T); half++) {
            uint32_t* row = rows[operand.row + half].lanes;
            for (int lane = 0; lane < LANES; lane++) {
                uint32_t word;
                if constexpr (sizeof(T) == 8) word = std::bit_cast<uint64_t>(values[lane]) >> 32 * half;
                else if constexpr (sizeof(T) == 4) word = std::bit_cast<uint32_t>(values[lane]);
                else word = values[lane];
                uint32_t chosen = -(mask >> lane & 1);
                row[lane] = (word & chosen) | (row[lane] & ~chosen);
            }
        }
    }
};

inline void for_lanes(Mask mask, auto visit) {
    for (; mask; mask &= mask - 1) visit(std::countr_zero(mask));
}

// For the instructions that are `.aligned`.
inline void require_all_lanes(Mask mask) {
    if (mask != ALL) throw Fault{"only some lanes of the warp execute it", std::countr_one(mask)};
}

// Runs the warp until it reaches a barrier or ends.
void resume(Warp& warp);

// Notes the bank conflicts of an access of `bytes` to each lane's address in shared memory.
void count_conflicts(Warp& warp, const uint32_t (&addresses)[LANES], uint32_t bytes, Mask mask);
void print_profile(const Block& block);

}  // namespace ptx
