// Handlers of instructions in which each lane computes a result from its own operands.

#pragma once

#include <utility>

#include "opcode.h"
#include "warp.h"

namespace ptx {

template <class Function, class Result, class... Arguments, size_t... I>
void execute_each(Warp& warp, const Instruction& instruction, Mask mask, std::index_sequence<I...>) {
    const Operand* operands = instruction.operands.data();
    Result results[LANES];
    for (int lane = 0; lane < LANES; lane++) results[lane] = Function()(warp.get<Arguments>(operands[I + 1], lane)...);
    warp.set(operands[0], results, mask);
}

template <class Function, class Result, class... Arguments>
Handler handler_of(const Opcode& opcode, Result (Function::*)(Arguments...) const) {
    if (!opcode.has_operands(1 + sizeof...(Arguments))) return nullptr;
    return understood(opcode, [](Warp& warp, const Instruction& instruction, Mask mask) {
        execute_each<Function, Result, Arguments...>(warp, instruction, mask, std::index_sequence_for<Arguments...>());
    });
}

// The types of the operands are those of the lambda. It runs in idle lanes too, so it must not trap.
template <class Function>
Handler each(const Opcode& opcode, Function) {
    return handler_of(opcode, &Function::operator());
}

// Takes the opcode's next type if it is an integer, and gives `choose` a value of it.
Handler with_integer(Opcode& opcode, auto choose) {
    std::string type = opcode.take_any({"b16", "u16", "s16", "b32", "u32", "s32", "b64", "u64", "s64"});
    if (type.empty()) return nullptr;
    if (type.ends_with("16")) return type[0] == 's' ? choose(int16_t()) : choose(uint16_t());
    if (type.ends_with("32")) return type[0] == 's' ? choose(int32_t()) : choose(uint32_t());
    return type[0] == 's' ? choose(int64_t()) : choose(uint64_t());
}

}  // namespace ptx
