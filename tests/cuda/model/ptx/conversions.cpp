// `mov` and `cvt`.

#include <cmath>
#include <limits>

#include "elementwise.h"
#include "minifloat.h"

namespace ptx {
namespace {

using u32 = uint32_t;
using u64 = uint64_t;

template <class Half, class Whole>
void unpack(Warp& warp, const Instruction& instruction, Mask mask) {
    Half halves[2][LANES];
    for (int lane = 0; lane < LANES; lane++) {
        Whole whole = warp.get<Whole>(instruction.operands[2], lane);
        halves[0][lane] = whole, halves[1][lane] = whole >> 8 * sizeof(Half);
    }
    for (int half : {0, 1}) warp.set(instruction.operands[half], halves[half], mask);
}

template <class Half, class Whole>
Handler move(Opcode& op) {
    if (op.lengths == std::vector<size_t>{2, 1}) return understood(op, unpack<Half, Whole>);
    if (op.lengths != std::vector<size_t>{1, 2}) return each(op, [](Whole a) { return a; });
    op.lengths = {1, 1, 1};
    return each(op, [](Half low, Half high) -> Whole { return low | Whole(high) << 8 * sizeof(Half); });
}

// To nearest even, within the type's range.
template <class To>
To saturated(double value) {
    using Limits = std::numeric_limits<To>;
    return value == value ? To(std::clamp<double>(std::nearbyint(value), Limits::min(), Limits::max())) : 0;
}

float toward_zero(double value) {
    float nearest = value;
    return std::fabs(nearest) > std::fabs(value) ? std::nextafter(nearest, 0.0f) : nearest;
}

// To nearest, with ties away from zero.
u32 to_tf32(u32 bits) { return (bits & 0x7fffffff) > 0x7f800000 ? 0x7fffe000 : (bits + 0x1000) & ~0x1fffu; }

// Of two values, the first goes to the high half.
template <class F, bool SATURATES>
Handler to_pair(const Opcode& op) {
    return each(op, [](float high, float low) { return F::encode(high, SATURATES) << F::BITS | F::encode(low, SATURATES); });
}

template <class F>
Handler widen_pair(const Opcode& op) {
    return each(op, [](u32 pair) { return F16::encode(F::decode(pair >> 8)) << 16 | F16::encode(F::decode(pair)); });
}

template <class From>
Handler from_float(const Opcode& op, const std::string& to) {
    if (to == "rni.s32") return each(op, [](From a) { return saturated<int32_t>(a); });
    if (to == "rni.u32") return each(op, [](From a) { return saturated<u32>(a); });
    if (to == "rni.s8") return each(op, [](From a) { return saturated<int8_t>(a); });
    if (to == "rn.f16") return each(op, [](From a) { return F16::encode(a); });
    if (to == "rn.bf16") return each(op, [](From a) { return Bf16::encode(a); });
    return nullptr;
}

template <class From>
Handler from_integer(const Opcode& op, const std::string& to) {
    if (to == "u16") return each(op, [](From a) -> uint16_t { return a; });
    if (to == "u32" || to == "s32") return each(op, [](From a) -> u32 { return a; });
    if (to == "u64" || to == "s64") return each(op, [](From a) -> u64 { return a; });
    if (to == "rn.f16") return each(op, [](From a) { return F16::encode(a); });
    if (to == "rn.f32") return each(op, [](From a) -> float { return a; });
    return to == "rn.f64" ? each(op, [](From a) -> double { return a; }) : nullptr;
}

// `to` has the rounding too, as in "rn.f16".
Handler convert(const Opcode& op, const std::string& to, const std::string& from) {
    if (from == "f32") {
        if (to == "f64") return each(op, [](float a) -> double { return a; });
        if (to == "rna.tf32") return each(op, [](u32 a) { return to_tf32(a); });
        if (to == "rn.f16x2") return to_pair<F16, false>(op);
        if (to == "rn.bf16x2") return to_pair<Bf16, false>(op);
        if (to == "rn.satfinite.e4m3x2") return to_pair<E4m3, true>(op);
        if (to == "rn.satfinite.e5m2x2") return to_pair<E5m2, true>(op);
        return from_float<float>(op, to);
    }
    if (from == "f64") {
        if (to == "rn.f32") return each(op, [](double a) -> float { return a; });
        if (to == "rz.f32") return each(op, [](double a) { return toward_zero(a); });
        return from_float<double>(op, to);
    }
    if (from == "f16" && to == "f32") return each(op, [](u32 a) { return F16::decode(a); });
    if (from == "bf16" && to == "f32") return each(op, [](u32 a) { return Bf16::decode(a); });
    if (from == "e4m3x2" && to == "rn.f16x2") return widen_pair<E4m3>(op);
    if (from == "e5m2x2" && to == "rn.f16x2") return widen_pair<E5m2>(op);
    if (from == "s8") return from_integer<int8_t>(op, to);
    if (from == "u8") return from_integer<uint8_t>(op, to);
    Opcode source{"", {from}, {}};
    return with_integer(source, [&]<class From>(From) { return from_integer<From>(op, to); });
}

}  // namespace

Handler conversion_handler(Opcode op, Instruction&) {
    if (op.name == "mov") {
        if (!op.take_any({"b64", "u64", "s64", "f64"}).empty()) return move<u32, u64>(op);
        return op.take_any({"pred", "b16", "u16", "s16", "b32", "u32", "s32", "f32"}).empty() ? nullptr : move<uint16_t, u32>(op);
    }
    if (op.name != "cvt" || op.modifiers.size() < 2) return nullptr;
    std::vector<std::string> parts = std::exchange(op.modifiers, {});
    std::string to = parts[0];
    for (size_t index = 1; index + 1 < parts.size(); index++) to += "." + parts[index];
    return convert(op, to, parts.back());
}

}  // namespace ptx
