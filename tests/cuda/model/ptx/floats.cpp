// Arithmetic on floats. The approximate instructions are as exact as the host's functions.

#include <cmath>

#include "elementwise.h"
#include "minifloat.h"

namespace ptx {
namespace {

// The card's f32 arithmetic has only one NaN.
float canonical(float value) { return value == value ? value : std::bit_cast<float>(0x7fffffff); }
double canonical(double value) { return value; }

float flushed(float value) { return std::fabs(value) < 0x1p-126f ? std::copysign(0.0f, value) : canonical(value); }

template <class T>
Handler plain(Opcode& op) {
    const std::string& name = op.name;
    if (name == "abs") return each(op, [](T a) { return std::fabs(a); });
    if (name == "neg") return each(op, [](T a) { return -a; });
    if (name == "min") return each(op, [](T a, T b) { return canonical(std::fmin(a, b)); });
    if (name == "max") return each(op, [](T a, T b) { return canonical(std::fmax(a, b)); });
    op.take("rn");
    if (name == "add") return each(op, [](T a, T b) { return canonical(a + b); });
    if (name == "sub") return each(op, [](T a, T b) { return canonical(a - b); });
    if (name == "mul") return each(op, [](T a, T b) { return canonical(a * b); });
    if (name == "div") return each(op, [](T a, T b) { return canonical(a / b); });
    if (name == "rcp") return each(op, [](T a) { return canonical(1 / a); });
    return name == "fma" ? each(op, [](T a, T b, T c) { return canonical(std::fma(a, b, c)); }) : nullptr;
}

Handler approximate(Opcode& op) {
    if (!op.take("ftz") || !op.take("f32")) return nullptr;
    if (op.name == "rcp") return each(op, [](float a) { return flushed(1 / flushed(a)); });
    return op.name == "ex2" ? each(op, [](float a) { return flushed(std::exp2(a)); }) : nullptr;
}

// The sum, made odd if it isn't exact, so that it rounds to a narrow type as the exact one does.
double sum_to_odd(double a, double b) {
    double sum = a + b, part = sum - a, error = (a - (sum - part)) + (b - part);
    int64_t bits = std::bit_cast<int64_t>(sum), is_above = (bits ^ std::bit_cast<int64_t>(error)) >> 63;
    return std::bit_cast<double>(std::fabs(error) > 0 ? (bits + is_above) | 1 : bits);
}

// A type of 16 bits, alone or in pairs. Products of these are exact in a double.
template <class F, bool PAIRS>
Handler halves(Opcode& op) {
    using u32 = uint32_t;
    static constexpr auto both = [](auto function, auto... words) -> u32 {
        u32 low = F::encode(function(double(F::decode(words))...));
        return PAIRS ? low | F::encode(function(double(F::decode(words >> 16))...)) << 16 : low;
    };
    if (op.name == "neg") return each(op, [](u32 a) { return a ^ 0x80008000; });
    if (op.name == "abs") return each(op, [](u32 a) { return a & 0x7fff7fff; });
    op.take("rn");
    if (op.name == "add") return each(op, [](u32 a, u32 b) { return both([](auto x, auto y) { return x + y; }, a, b); });
    if (op.name == "sub") return each(op, [](u32 a, u32 b) { return both([](auto x, auto y) { return x - y; }, a, b); });
    if (op.name == "mul") return each(op, [](u32 a, u32 b) { return both([](auto x, auto y) { return x * y; }, a, b); });
    if (op.name != "fma") return nullptr;
    return each(op, [](u32 a, u32 b, u32 c) { return both([](auto x, auto y, auto z) { return sum_to_odd(x * y, z); }, a, b, c); });
}

}  // namespace

Handler float_handler(Opcode op, Instruction&) {
    if (op.take("approx")) return approximate(op);
    if (op.take("f32")) return plain<float>(op);
    if (op.take("f64")) return plain<double>(op);
    if (op.take("f16")) return halves<F16, false>(op);
    if (op.take("f16x2")) return halves<F16, true>(op);
    if (op.take("bf16")) return halves<Bf16, false>(op);
    return op.take("bf16x2") ? halves<Bf16, true>(op) : nullptr;
}

}  // namespace ptx
