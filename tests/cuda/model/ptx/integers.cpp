// Arithmetic on integers, bits and predicates.

#include "elementwise.h"

namespace ptx {
namespace {

using u32 = uint32_t;

template <class T>
using Twice = std::conditional_t<sizeof(T) == 2, std::conditional_t<std::is_signed_v<T>, int32_t, u32>,
                                 std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>>;

template <class T>
Handler arithmetic(Opcode& op) {
    constexpr u32 BITS = 8 * sizeof(T);
    const std::string& name = op.name;
    if (name == "add") return each(op, [](T a, T b) -> T { return a + b; });
    if (name == "sub") return each(op, [](T a, T b) -> T { return a - b; });
    if (name == "neg") return each(op, [](T a) -> T { return -a; });
    if (name == "abs") return each(op, [](T a) -> T { return a > 0 ? a : -a; });
    if (name == "min") return each(op, [](T a, T b) -> T { return a < b ? a : b; });
    if (name == "max") return each(op, [](T a, T b) -> T { return a < b ? b : a; });
    if (name == "and") return each(op, [](T a, T b) -> T { return a & b; });
    if (name == "or") return each(op, [](T a, T b) -> T { return a | b; });
    if (name == "xor") return each(op, [](T a, T b) -> T { return a ^ b; });
    if (name == "not") return each(op, [](T a) -> T { return ~a; });
    if (name == "shl") return each(op, [](T a, u32 by) -> T { return by < BITS ? a << by : 0; });
    if (name == "shr") return each(op, [](T a, u32 by) -> T { return by < BITS ? a >> by : a >> (BITS - 1) >> 1; });
    if (name == "mul" && op.take("lo")) return each(op, [](T a, T b) -> T { return a * b; });
    if (name == "mad" && op.take("lo")) return each(op, [](T a, T b, T c) -> T { return a * b + c; });
    if constexpr (BITS < 64) {
        using Wide = Twice<T>;
        if (name == "mul" && op.take("hi")) return each(op, [](T a, T b) -> T { return Wide(a) * b >> BITS; });
        if (name == "mul" && op.take("wide")) return each(op, [](T a, T b) -> Wide { return Wide(a) * b; });
        if (name == "mad" && op.take("wide")) return each(op, [](T a, T b, Wide c) -> Wide { return Wide(a) * b + c; });
    }
    if constexpr (std::is_unsigned_v<T>) {
        // Division by zero gives an unspecified value.
        if (name == "div") return each(op, [](T a, T b) -> T { return b ? a / b : ~T(); });
        if (name == "rem") return each(op, [](T a, T b) -> T { return b ? a % b : ~T(); });
        if (name == "popc") return each(op, [](T a) -> u32 { return std::popcount(a); });
        if (name == "clz") return each(op, [](T a) -> u32 { return std::countl_zero(a); });
    }
    return nullptr;
}

uint64_t joined(u32 low, u32 high) { return low | uint64_t(high) << 32; }
u32 low_bits(u32 count) { return count < 32 ? (1u << count) - 1 : ~0u; }

// Three bits of each nibble choose a byte, and the fourth spreads that byte's sign over it.
u32 permute(u32 low, u32 high, u32 selector) {
    u32 result = 0;
#pragma GCC unroll 4
    for (int index = 0; index < 4; index++) {
        u32 nibble = selector >> 4 * index, byte = (nibble & 4 ? high : low) >> 8 * (nibble & 3) & 0xff;
        result |= (nibble & 8 ? (byte >> 7) * 0xff : byte) << 8 * index;
    }
    return result;
}

u32 look_up_bits(u32 a, u32 b, u32 c, u32 table) {
    u32 result = 0;
#pragma GCC unroll 8
    for (int row = 0; row < 8; row++)
        result |= -(table >> row & 1) & (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    return result;
}

Handler on_words(Opcode& op) {
    if (op.name == "bfe" && op.take("u32"))
        return each(op, [](u32 a, uint8_t at, uint8_t count) -> u32 { return at < 32 ? a >> at & low_bits(count) : 0; });
    if (!op.take("b32")) return nullptr;
    if (op.name == "prmt") return each(op, [](u32 a, u32 b, u32 selector) { return permute(a, b, selector); });
    if (op.name == "lop3") return each(op, [](u32 a, u32 b, u32 c, u32 table) { return look_up_bits(a, b, c, table); });
    if (op.name == "bfi")
        return each(op, [](u32 field, u32 into, uint8_t at, uint8_t count) -> u32 {
            return at < 32 ? (into & ~(low_bits(count) << at)) | (field & low_bits(count)) << at : into;
        });
    if (op.name != "shf" || !op.take("wrap")) return nullptr;
    if (op.take("l")) return each(op, [](u32 a, u32 b, u32 by) -> u32 { return joined(a, b) << by % 32 >> 32; });
    return op.take("r") ? each(op, [](u32 a, u32 b, u32 by) -> u32 { return joined(a, b) >> by % 32; }) : nullptr;
}

Handler on_predicates(const Opcode& op) {
    if (op.name == "and") return each(op, [](u32 a, u32 b) { return a & b; });
    if (op.name == "or") return each(op, [](u32 a, u32 b) { return a | b; });
    if (op.name == "xor") return each(op, [](u32 a, u32 b) { return a ^ b; });
    return op.name == "not" ? each(op, [](u32 a) { return a ^ 1; }) : nullptr;
}

}  // namespace

Handler integer_handler(Opcode op, Instruction&) {
    if (op.take("pred")) return on_predicates(op);
    if (Opcode copy = op; Handler handler = on_words(copy)) return handler;
    return with_integer(op, [&]<class T>(T) { return arithmetic<T>(op); });
}

}  // namespace ptx
