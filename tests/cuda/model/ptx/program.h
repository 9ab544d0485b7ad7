// A kernel of PTX, parsed once into instructions that each know the function that executes them.

#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace ptx {

constexpr int LANES = 32;
// A bit for each lane.
using Mask = uint32_t;
constexpr Mask ALL = ~0u;

// Where shared memory starts. A kernel that takes it to be 0 fails here, as it would on Hopper.
constexpr uint32_t SMEM_START = 1024;

// What is wrong with a kernel's text, or with what it does.
struct Fault {
    std::string what;
    int lane = -1;
};

// Every operand is a row of 32 words in its warp's register file, constants too. One of 64 bits has
// its high words in the next row, and a predicate is 0 or 1.
struct Operand {
    uint32_t row;
    // As it was declared, or 0 for a constant.
    uint32_t bits;
};

struct Warp;
struct Instruction;
using Handler = void (*)(Warp&, const Instruction&, Mask);

struct Instruction {
    Handler execute = nullptr;
    // In the order of the text, with vectors spread out.
    std::vector<Operand> operands;
    // The displacement of each address, or the instruction that a branch goes to.
    int64_t offsets[2] = {};
    enum Guard : uint8_t { always, if_true, if_false } guard = always;
    uint32_t guard_row = 0;
    // What the opcode's modifiers say, in the terms of its handler.
    uint32_t settings[2] = {};
};

struct Program {
    // The rows that each block sets as it starts.
    enum Special : uint32_t { thread, lane, block, threads, blocks, special_rows };

    std::string name;
    std::vector<Instruction> instructions;
    // Each instruction's text and its line, for messages.
    struct Source {
        std::string opcode, text;
        int line;
    };
    std::vector<Source> sources;
    // The registers come after the special rows, and the constants after them.
    uint32_t first_constant = special_rows, rows = special_rows;
    std::map<uint64_t, uint32_t> constants;
    // What `.reqntid` asks for, or 0.
    uint32_t required_threads = 0;
};

Program parse(const std::string& text);

}  // namespace ptx
