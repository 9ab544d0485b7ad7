// From an opcode to its handler. A family's function takes the modifiers that it understands, and the
// parser refuses an opcode that has any left.

#pragma once

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "program.h"

namespace ptx {

struct Opcode {
    std::string name;
    std::vector<std::string> modifiers;
    // Which operands were vectors shows in these: the count of registers in each.
    std::vector<size_t> lengths;

    bool take(std::string_view modifier) { return !take_any({modifier}).empty(); }

    // The first modifier that is one of `choices`, or "".
    std::string take_any(std::initializer_list<std::string_view> choices) {
        auto found = std::ranges::find_first_of(modifiers, choices);
        if (found == modifiers.end()) return "";
        std::string modifier = *found;
        return modifiers.erase(found), modifier;
    }

    bool has_operands(size_t count) const { return lengths == std::vector<size_t>(count, 1); }
};

// Each gives null for an opcode that isn't of its family.
using Family = Handler(Opcode, Instruction&);
Family integer_handler, float_handler, comparison_handler, conversion_handler, memory_handler, lanes_handler,
    matrix_handler, control_handler;

// `handler`, if all of the opcode was understood.
inline Handler understood(const Opcode& opcode, Handler handler) { return opcode.modifiers.empty() ? handler : nullptr; }

inline void no_effect(Warp&, const Instruction&, Mask) {}

}  // namespace ptx
