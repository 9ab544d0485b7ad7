// Comparing, and choosing by the result.

#include "elementwise.h"

namespace ptx {
namespace {

template <class T>
Handler compare(Opcode& op) {
    using Predicate = uint32_t;
    if (op.take("lt")) return each(op, [](T a, T b) -> Predicate { return a < b; });
    if (op.take("le")) return each(op, [](T a, T b) -> Predicate { return a <= b; });
    if (op.take("gt")) return each(op, [](T a, T b) -> Predicate { return a > b; });
    if (op.take("ge")) return each(op, [](T a, T b) -> Predicate { return a >= b; });
    if (op.take("eq")) return each(op, [](T a, T b) -> Predicate { return a == b; });
    // Unlike C's, it is false of a NaN.
    if (op.take("ne")) return each(op, [](T a, T b) -> Predicate { return a < b || a > b; });
    if constexpr (std::is_floating_point_v<T>)
        if (op.take("nan")) return each(op, [](T a, T b) -> Predicate { return a != a || b != b; });
    return nullptr;
}

template <class T>
Handler select(const Opcode& op) {
    return each(op, [](T a, T b, uint32_t holds) { return holds ? a : b; });
}

}  // namespace

Handler comparison_handler(Opcode op, Instruction&) {
    if (op.name == "selp") {
        if (!op.take_any({"b64", "u64", "s64", "f64"}).empty()) return select<uint64_t>(op);
        return op.take_any({"b16", "u16", "s16", "b32", "u32", "s32", "f32"}).empty() ? nullptr : select<uint32_t>(op);
    }
    if (op.name != "setp") return nullptr;
    if (op.take("f32")) return compare<float>(op);
    if (op.take("f64")) return compare<double>(op);
    return with_integer(op, [&]<class T>(T) { return compare<T>(op); });
}

}  // namespace ptx
