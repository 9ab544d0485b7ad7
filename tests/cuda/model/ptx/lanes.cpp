// Instructions that move values between the lanes of a warp.

#include "opcode.h"
#include "warp.h"

namespace ptx {
namespace {

// The lanes that `members` names must all be here, unless they have ended.
void require_members(const Warp& warp, Operand members, Mask mask) {
    for_lanes(mask, [&](int lane) {
        Mask named = warp.get<Mask>(members, lane);
        if (!(named >> lane & 1)) throw Fault{"the lane isn't in its own mask of members", lane};
        if (Mask absent = named & warp.alive & ~mask) throw Fault{"the lane is a member, and doesn't execute it", std::countr_zero(absent)};
    });
}

enum Mode { indexed, butterfly, up, down };

template <Mode MODE>
void shuffle(Warp& warp, const Instruction& instruction, Mask mask) {
    const std::vector<Operand>& operands = instruction.operands;
    require_members(warp, operands[4], mask);
    uint32_t results[LANES];
    for (int lane = 0; lane < LANES; lane++) {
        int by = warp.get<uint32_t>(operands[2], lane) & 31, control = warp.get<int>(operands[3], lane);
        int segment = control >> 8 & 31, first = lane & segment, limit = first | (control & 31 & ~segment);
        int source = MODE == indexed ? first | (by & ~segment) : MODE == butterfly ? lane ^ by : MODE == up ? lane - by : lane + by;
        if (MODE == up ? source < limit : source > limit) source = lane;
        results[lane] = mask >> source & 1 ? warp.get<uint32_t>(operands[1], source) : JUNK * 0x01010101u;
    }
    warp.set(operands[0], results, mask);
}

void transpose(Warp& warp, const Instruction& instruction, Mask mask) {
    require_all_lanes(mask);
    auto element = [&](int row, int col) { return warp.get<uint32_t>(instruction.operands[1], 4 * row + col / 2) >> col % 2 * 16 & 0xffff; };
    uint32_t results[LANES];
    for (int lane = 0; lane < LANES; lane++) results[lane] = element(lane % 4 * 2, lane / 4) | element(lane % 4 * 2 + 1, lane / 4) << 16;
    warp.set(instruction.operands[0], results, mask);
}

// The lanes move in step, so there is nothing to wait for.
void warp_barrier(Warp& warp, const Instruction& instruction, Mask mask) { require_members(warp, instruction.operands[0], mask); }

}  // namespace

Handler lanes_handler(Opcode op, Instruction&) {
    if (!op.take("sync")) return nullptr;
    if (op.name == "bar" && op.take("warp") && op.has_operands(1)) return understood(op, warp_barrier);
    if (op.name == "movmatrix" && op.take("aligned") && op.take("m8n8") && op.take("trans") && op.take("b16") && op.has_operands(2))
        return understood(op, transpose);
    if (op.name != "shfl" || !op.take("b32") || !op.has_operands(5)) return nullptr;
    Handler handler = op.take("idx")    ? shuffle<indexed>
                      : op.take("bfly") ? shuffle<butterfly>
                      : op.take("up")   ? shuffle<up>
                      : op.take("down") ? shuffle<down>
                                        : nullptr;
    return understood(op, handler);
}

}  // namespace ptx
