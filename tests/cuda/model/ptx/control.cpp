// A warp's way through its kernel. Where lanes part, those at the earliest instruction go first, so in
// the emitter's nested branches and loops they meet again as soon as they can.

#include "opcode.h"
#include "warp.h"

namespace ptx {
namespace {

void branch(Warp& warp, const Instruction& instruction, Mask mask) {
    if (Mask others = warp.active & ~mask) warp.parked[warp.next] |= others;
    warp.active = mask, warp.next = instruction.offsets[0];
}

void leave(Warp& warp, const Instruction&, Mask mask) { warp.active &= ~mask, warp.alive &= ~mask; }

template <bool WAITS>
void barrier(Warp& warp, const Instruction& instruction, Mask mask) {
    require_all_lanes(mask | ~warp.alive);
    auto operand = [&](size_t index) { return index < instruction.operands.size() ? warp.get<uint32_t>(instruction.operands[index], std::countr_zero(mask)) : 0; };
    if (operand(0) >= 16 || operand(1) % LANES) throw Fault{"there are 16 barriers, which count whole warps"};
    warp.arrival = {int(operand(0)), operand(1), WAITS};
}

// Makes the lanes at the earliest instruction the active ones.
void reconverge(Warp& warp) {
    if (warp.parked.empty() || (warp.active && warp.next < warp.parked.begin()->first)) return;
    if (warp.active) warp.parked[warp.next] |= warp.active;
    std::tie(warp.next, warp.active) = *warp.parked.begin();
    warp.parked.erase(warp.parked.begin());
}

Mask guarded(const Warp& warp, const Instruction& instruction) {
    if (instruction.guard == Instruction::always) return warp.active;
    Mask holds = 0;
    for (int lane = 0; lane < LANES; lane++) holds |= (warp.rows[instruction.guard_row].lanes[lane] & 1) << lane;
    return warp.active & (instruction.guard == Instruction::if_true ? holds : ~holds);
}

}  // namespace

void resume(Warp& warp) {
    const std::vector<Instruction>& instructions = warp.block->program.instructions;
    std::vector<Count>& counts = warp.block->counts;
    while (warp.alive && warp.arrival.barrier < 0) {
        reconverge(warp);
        if (warp.next == instructions.size()) throw Fault{"the kernel has no `ret` at its end"};
        if (!counts.empty()) counts[warp.next].executions++;
        const Instruction& instruction = instructions[warp.next++];
        if (Mask mask = guarded(warp, instruction)) instruction.execute(warp, instruction, mask);
    }
}

Handler control_handler(Opcode op, Instruction&) {
    // One kernel runs at a time, and one warp of it.
    if (op.name == "griddepcontrol" || op.name == "membar" || op.name == "fence") return no_effect;
    if (op.name == "pmevent") return no_effect;
    op.take("uni");
    if (op.name == "bra") return understood(op, branch);
    if (op.name == "ret" || op.name == "exit") return understood(op, leave);
    if (op.name != "bar") return nullptr;
    if (op.take("arrive")) return op.has_operands(2) ? understood(op, barrier<false>) : nullptr;
    return op.take("sync") && (op.has_operands(1) || op.has_operands(2)) ? understood(op, barrier<true>) : nullptr;
}

}  // namespace ptx
