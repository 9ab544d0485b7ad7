// The narrow float types, without branches so that loops over lanes are vectorised.

#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace ptx {

// E4M3 has no infinity, and only its last code is a NaN.
template <int EXPONENT, int MANTISSA, bool HAS_INFINITY = true>
struct Minifloat {
    static constexpr int BITS = 1 + EXPONENT + MANTISSA, BIAS = (1 << (EXPONENT - 1)) - 1;
    static constexpr uint32_t SIGN = 1u << (BITS - 1), NOT_A_NUMBER = SIGN - 1;
    static constexpr uint32_t LARGEST = HAS_INFINITY ? SIGN - (1 << MANTISSA) - 1 : SIGN - 2;

    // Bits above the type's own are ignored.
    static float decode(uint32_t code) {
        if constexpr (EXPONENT == 8) return std::bit_cast<float>(code << (32 - BITS));
        else {
            constexpr float STEP = 1.0f / (1 << (BIAS - 1 + MANTISSA));
            uint32_t magnitude = code & (SIGN - 1), bits = (magnitude << (23 - MANTISSA)) + ((127 - BIAS) << 23);
            uint32_t subnormal = std::bit_cast<uint32_t>(int(magnitude) * STEP);
            bits = magnitude >> MANTISSA ? bits : subnormal;
            bits |= magnitude > LARGEST ? 0x7f800000 : 0;
            return std::bit_cast<float>(bits | (code & SIGN) << (32 - BITS));
        }
    }

    // To nearest even. What is too large becomes infinite, or else the largest number if it `saturates`.
    static uint32_t encode(double value, bool saturates = false) {
        constexpr int64_t LEAST = 1024 - BIAS, INFINITE = int64_t(0x7ff) << 52;
        int64_t bits = std::bit_cast<int64_t>(value), magnitude = bits & INT64_MAX;
        int64_t exponent = std::min(std::max(magnitude >> 52, LEAST), LEAST + 2 * BIAS + 1);
        // The last place of this number is that of the result, so adding it rounds.
        int64_t shifter = (exponent + 52 - MANTISSA) << 52;
        int64_t steps = std::bit_cast<int64_t>(std::bit_cast<double>(magnitude) + std::bit_cast<double>(shifter)) - shifter;
        int64_t code = std::min<int64_t>(steps + ((exponent - LEAST) << MANTISSA), LARGEST + !saturates);
        return magnitude > INFINITE ? NOT_A_NUMBER : code | (bits >> 63 & SIGN);
    }
};

using F16 = Minifloat<5, 10>;
using Bf16 = Minifloat<8, 7>;
using E4m3 = Minifloat<4, 3, false>;
using E5m2 = Minifloat<5, 2>;

}  // namespace ptx
