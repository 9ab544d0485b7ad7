// Runs a launch: one block after another, and in a block one warp at a time.
//
// A warp runs as far as it can before the next starts, so without a barrier it reads what the others
// haven't yet written, and overwrites what they haven't yet read. Passes over the warps go
// in both directions.

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <memory>

#include "warp.h"

namespace ptx {
namespace {

void fill(Row& row, uint32_t first, uint32_t step = 0) {
    for (int lane = 0; lane < LANES; lane++) row.lanes[lane] = first + lane * step;
}

void start(Warp& warp, uint32_t first_thread) {
    const Block& block = *warp.block;
    std::memset(warp.rows, JUNK, block.program.first_constant * sizeof(Row));
    fill(warp.rows[Program::thread], first_thread, 1);
    fill(warp.rows[Program::lane], 0, 1);
    fill(warp.rows[Program::block], block.index);
    fill(warp.rows[Program::threads], block.launch.threads);
    fill(warp.rows[Program::blocks], block.launch.blocks);
    warp.next = 0;
    warp.active = warp.alive = ALL >> (LANES - std::min<uint32_t>(LANES, block.launch.threads - first_thread));
    for (int lane = 0; lane < LANES; lane++) warp.copies[lane].clear(), warp.groups[lane] = 0;
}

// Adds the instruction and the thread to what is wrong.
Fault located(const Fault& fault, const Warp& warp) {
    const Program& program = warp.block->program;
    const Program::Source& source = program.sources[warp.next - 1];
    uint32_t thread = warp.rows[Program::thread].lanes[std::max(fault.lane, 0)];
    return {program.name + ", line " + std::to_string(source.line) + ", block " + std::to_string(warp.block->index) +
            ", thread " + std::to_string(thread) + ": " + fault.what + "\n    " + source.text};
}

class Barriers {
public:
    void arrive(Warp& warp) {
        Barrier& barrier = barriers[warp.arrival.barrier];
        barrier.threads = warp.arrival.threads, barrier.arrived += LANES;
        if (!warp.arrival.waits) warp.arrival = {};
    }

    // Frees the warps whose barrier is full. One for the whole block doesn't wait for warps that have ended.
    void release(std::vector<Warp>& warps) {
        uint32_t alive = LANES * std::ranges::count_if(warps, &Warp::alive);
        std::erase_if(barriers, [&](const auto& entry) {
            auto [id, barrier] = entry;
            if (barrier.arrived < (barrier.threads ? barrier.threads : alive)) return false;
            for (Warp& warp : warps)
                if (warp.arrival.barrier == id) warp.arrival = {};
            return true;
        });
    }

private:
    struct Barrier {
        uint32_t threads, arrived;
    };
    std::map<int, Barrier> barriers;
};

void run_block(Block& block, std::vector<Warp>& warps) {
    std::ranges::fill(block.smem, JUNK);
    for (size_t index = 0; index < warps.size(); index++) start(warps[index], index * LANES);
    Barriers barriers;
    // The parity of a count's bits has no period, so no loop meets the same order at a barrier each time.
    for (uint32_t pass = 0; std::ranges::any_of(warps, &Warp::alive); pass++) {
        bool is_reversed = (std::popcount(pass) + block.index) % 2, has_moved = false;
        for (size_t index = 0; index < warps.size(); index++) {
            Warp& warp = warps[is_reversed ? warps.size() - 1 - index : index];
            if (!warp.alive || warp.arrival.barrier >= 0) continue;
            try {
                resume(warp);
            } catch (const Fault& fault) {
                throw located(fault, warp);
            }
            if (warp.arrival.barrier >= 0) barriers.arrive(warp);
            barriers.release(warps);
            has_moved = true;
        }
        if (!has_moved) throw located({"the barrier is never full"}, *std::ranges::find_if(warps, &Warp::alive));
    }
}

void run(const Program& program, const model::Launch& launch) {
    if (program.required_threads && program.required_threads != launch.threads)
        throw Fault{program.name + " is launched with other threads than it requires"};
    Block block{program, launch};
    block.smem.resize(launch.smem_bytes);
    if (model::setting("CUDA_MODEL_PROFILE")) block.counts.resize(program.instructions.size());

    std::vector<Warp> warps((launch.threads + LANES - 1) / LANES);
    // Fresh pages for each launch would take longer than most kernels do.
    thread_local std::vector<Row> rows;
    rows.resize(std::max(rows.size(), warps.size() * program.rows));
    for (size_t index = 0; index < warps.size(); index++) {
        Warp& warp = warps[index];
        warp.block = &block, warp.rows = &rows[index * program.rows];
        for (auto [value, row] : program.constants) fill(warp.rows[row], value), fill(warp.rows[row + 1], value >> 32);
    }
    for (; block.index < launch.blocks; block.index++) run_block(block, warps);
    if (!block.counts.empty()) print_profile(block);
}

void report(const Fault& fault) { std::fprintf(stderr, "PTX model: %s\n", fault.what.c_str()); }

}  // namespace
}  // namespace ptx

model::Kernel model::interpret(const std::string& text) try {
    return [program = std::make_shared<ptx::Program>(ptx::parse(text))](const Launch& launch) {
        try {
            return ptx::run(*program, launch), success;
        } catch (const ptx::Fault& fault) {
            return ptx::report(fault), failed_assertion;
        }
    };
} catch (const ptx::Fault& fault) {
    return ptx::report(fault), nullptr;
}
