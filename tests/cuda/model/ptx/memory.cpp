// Loads, stores and asynchronous copies, each checked for its bounds and its alignment.

#include <cstdio>
#include <cstring>

#include "opcode.h"
#include "warp.h"

namespace ptx {
namespace {

enum class Space { global, shared, parameter };

[[noreturn]] void refuse(uint64_t address, uint32_t bytes, const std::string& why, int lane) {
    char access[64];
    std::snprintf(access, sizeof access, "%u bytes at %#llx ", bytes, static_cast<unsigned long long>(address));
    throw Fault{access + why, lane};
}

void check_alignment(uint64_t address, uint32_t bytes, int lane) {
    if (address & (bytes - 1)) refuse(address, bytes, "are misaligned", lane);
}

uint8_t* in_global(Block& block, uint64_t address, uint32_t bytes, int lane) {
    auto holds = [&](model::Range range) { return address >= range.start && address < range.end && bytes <= range.end - address; };
    if (std::ranges::none_of(block.ranges, holds)) {
        model::Range range = model::allocation_at(address);
        if (!holds(range)) refuse(address, bytes, "are outside every live allocation", lane);
        block.ranges.push_back(range);
    }
    return reinterpret_cast<uint8_t*>(address);
}

// Where each lane's access of `bytes` lies, for the address in `base` and the instruction's first displacement.
template <Space SPACE>
void locate(Warp& warp, const Instruction& instruction, Operand base, uint32_t bytes, Mask mask, uint8_t* (&places)[LANES]) {
    Block& block = *warp.block;
    uint32_t addresses[LANES];
    for_lanes(mask, [&](int lane) {
        if constexpr (SPACE == Space::global) {
            uint64_t address = warp.get<uint64_t>(base, lane) + instruction.offsets[0];
            check_alignment(address, bytes, lane);
            places[lane] = in_global(block, address, bytes, lane);
        } else {
            const std::vector<uint8_t>& memory = SPACE == Space::shared ? block.smem : block.launch.arguments;
            uint32_t address = warp.get<uint32_t>(base, lane) + instruction.offsets[0] - (SPACE == Space::shared ? SMEM_START : 0);
            check_alignment(address, bytes, lane);
            if (uint64_t(address) + bytes > memory.size())
                refuse(address, bytes, "are outside the launch's " + std::to_string(memory.size()) +
                       (SPACE == Space::shared ? " bytes of shared memory" : " bytes of arguments"), lane);
            places[lane] = const_cast<uint8_t*>(memory.data()) + (addresses[lane] = address);
        }
    });
    if (SPACE == Space::shared && !block.counts.empty()) count_conflicts(warp, addresses, bytes, mask);
}

// The setting is the count of elements of type T.
template <Space SPACE, class T>
void load(Warp& warp, const Instruction& instruction, Mask mask) {
    uint32_t count = instruction.settings[0];
    uint8_t* places[LANES];
    locate<SPACE>(warp, instruction, instruction.operands[count], count * sizeof(T), mask, places);
    for (uint32_t index = 0; index < count; index++) {
        auto [row, bits] = instruction.operands[index];
        for_lanes(mask, [&](int lane) {
            T value;
            std::memcpy(&value, places[lane] + index * sizeof(T), sizeof(T));
            warp.rows[row].lanes[lane] = value;
            if (bits == 64) warp.rows[row + 1].lanes[lane] = uint64_t(value) >> 32;
        });
    }
}

template <Space SPACE, class T>
void store(Warp& warp, const Instruction& instruction, Mask mask) {
    uint32_t count = instruction.settings[0];
    uint8_t* places[LANES];
    locate<SPACE>(warp, instruction, instruction.operands[0], count * sizeof(T), mask, places);
    for_lanes(mask, [&](int lane) {
        for (uint32_t index = 0; index < count; index++) {
            T value = warp.get<T>(instruction.operands[1 + index], lane);
            std::memcpy(places[lane] + index * sizeof(T), &value, sizeof(T));
        }
    });
}

void add_atomically(Warp& warp, const Instruction& instruction, Mask mask) {
    uint8_t* places[LANES];
    locate<Space::shared>(warp, instruction, instruction.operands[1], 4, mask, places);
    for_lanes(mask, [&](int lane) {
        uint32_t before;
        std::memcpy(&before, places[lane], 4);
        uint32_t after = before + warp.get<uint32_t>(instruction.operands[2], lane);
        std::memcpy(places[lane], &after, 4);
        warp.rows[instruction.operands[0].row].lanes[lane] = before;
    });
}

// The settings are the count of matrices, and whether they are transposed.
void load_matrices(Warp& warp, const Instruction& instruction, Mask mask) {
    require_all_lanes(mask);
    auto [count, is_transposed] = instruction.settings;
    uint8_t* lines[LANES];
    locate<Space::shared>(warp, instruction, instruction.operands[count], 16, ALL >> (LANES - 8 * count), lines);
    for (uint32_t matrix = 0; matrix < count; matrix++) {
        uint16_t elements[8][8];
        for (int line = 0; line < 8; line++) std::memcpy(elements[line], lines[8 * matrix + line], 16);
        uint32_t* words = warp.rows[instruction.operands[matrix].row].lanes;
        if (!is_transposed) std::memcpy(words, elements, sizeof elements);
        else
            for (int lane = 0; lane < LANES; lane++)
                words[lane] = elements[lane % 4 * 2][lane / 4] | uint32_t(elements[lane % 4 * 2 + 1][lane / 4]) << 16;
    }
}

// On a card the data may land at any time from now until the wait. So the destination is junk for
// all that time, which spoils both a read that is too early and a read of what was there before.
// The setting is the operand that says how many bytes to read.
void copy_async(Warp& warp, const Instruction& instruction, Mask mask) {
    const std::vector<Operand>& operands = instruction.operands;
    uint32_t bytes = warp.get<uint32_t>(operands[2], 0);
    if (bytes != 16 && (instruction.settings[1] || (bytes != 4 && bytes != 8))) throw Fault{"it can't copy that many bytes"};
    Operand size = operands[instruction.settings[0]];
    uint8_t* places[LANES];
    locate<Space::shared>(warp, instruction, operands[0], bytes, mask, places);
    for_lanes(mask, [&](int lane) {
        uint64_t from = warp.get<uint64_t>(operands[1], lane) + instruction.offsets[1];
        uint32_t valid = warp.get<uint32_t>(size, lane);
        // In place of a size, a predicate says to ignore the source.
        if (size.bits == 1) valid = valid ? 0 : bytes;
        if (valid > bytes) throw Fault{"the source's size, " + std::to_string(valid) + ", is more than the copy's", lane};
        // A source of which nothing is read may be anywhere: an H100 runs kernels that rely on it.
        if (valid) check_alignment(from, bytes, lane);
        Copy copy{places[lane], bytes, warp.groups[lane], {}};
        if (valid) std::memcpy(copy.data, in_global(*warp.block, from, valid, lane), valid);
        std::memset(copy.to, JUNK, bytes);
        warp.copies[lane].push_back(copy);
    });
}

void commit_group(Warp& warp, const Instruction&, Mask mask) {
    for_lanes(mask, [&](int lane) { warp.groups[lane]++; });
}

void land(Warp& warp, Mask mask, uint32_t pending_groups) {
    for_lanes(mask, [&](int lane) {
        std::deque<Copy>& copies = warp.copies[lane];
        for (; !copies.empty() && copies.front().group + pending_groups < warp.groups[lane]; copies.pop_front())
            std::memcpy(copies.front().to, copies.front().data, copies.front().bytes);
    });
}

void wait_group(Warp& warp, const Instruction& instruction, Mask mask) {
    land(warp, mask, warp.get<uint32_t>(instruction.operands[0], 0));
}

void wait_all(Warp& warp, const Instruction& instruction, Mask mask) {
    commit_group(warp, instruction, mask);
    land(warp, mask, 0);
}

// Drops what only concerns caches, with the operand of a cache policy.
void take_hints(Opcode& op) {
    if (op.take("L2::cache_hint")) op.lengths.pop_back();
    std::erase_if(op.modifiers, [](const std::string& it) { return it.starts_with("L1::") || it.starts_with("L2::"); });
    while (!op.take_any({"nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "volatile"}).empty()) continue;
}

template <Space SPACE>
Handler access(Opcode& op, Instruction& instruction) {
    size_t count = instruction.settings[0] = op.take("v4") ? 4 : op.take("v2") ? 2 : 1;
    bool loads = op.name == "ld";
    if (op.lengths != (loads ? std::vector<size_t>{count, 1} : std::vector<size_t>{1, count})) return nullptr;
    auto of = [&]<class T>(T) { return understood(op, loads ? load<SPACE, T> : store<SPACE, T>); };
    if (op.take("s8")) return of(int8_t());
    if (op.take("s16")) return of(int16_t());
    if (op.take("s32")) return of(int32_t());
    if (!op.take_any({"b8", "u8"}).empty()) return of(uint8_t());
    if (!op.take_any({"b16", "u16"}).empty()) return of(uint16_t());
    if (!op.take_any({"b32", "u32", "f32"}).empty()) return of(uint32_t());
    return op.take_any({"b64", "u64", "s64", "f64"}).empty() ? nullptr : of(uint64_t());
}

bool take_shared(Opcode& op) { return !op.take_any({"shared", "shared::cta"}).empty(); }

Handler asynchronous(Opcode& op, Instruction& instruction) {
    if (op.take("commit_group")) return understood(op, commit_group);
    if (op.take("wait_all")) return understood(op, wait_all);
    if (op.take("wait_group")) return op.has_operands(1) ? understood(op, wait_group) : nullptr;
    // Only 16 bytes may pass the L1 cache by.
    instruction.settings[1] = op.take("cg");
    take_hints(op);
    instruction.settings[0] = op.lengths.size() - 1;
    bool is_copy = take_shared(op) && op.take("global") && (op.has_operands(3) || op.has_operands(4));
    return is_copy ? understood(op, copy_async) : nullptr;
}

}  // namespace

Handler memory_handler(Opcode op, Instruction& instruction) {
    if (op.name == "prefetch" || op.name == "createpolicy") return no_effect;
    if (op.name == "cp" && op.take("async")) return asynchronous(op, instruction);
    if (op.name == "atom") {
        bool is_known = take_shared(op) && op.take("add") && op.take("u32") && op.has_operands(3);
        return is_known ? understood(op, add_atomically) : nullptr;
    }
    if (op.name == "ldmatrix") {
        size_t count = instruction.settings[0] = op.take("x4") ? 4 : op.take("x2") ? 2 : op.take("x1");
        instruction.settings[1] = op.take("trans");
        bool is_known = op.take("sync") && op.take("aligned") && op.take("m8n8") && take_shared(op) && op.take("b16");
        return is_known && op.lengths == std::vector<size_t>{count, 1} ? understood(op, load_matrices) : nullptr;
    }
    if (op.name != "ld" && op.name != "st") return nullptr;
    take_hints(op);
    if (op.take("global")) return access<Space::global>(op, instruction);
    if (take_shared(op)) return access<Space::shared>(op, instruction);
    return op.name == "ld" && op.take("param") ? access<Space::parameter>(op, instruction) : nullptr;
}

}  // namespace ptx
