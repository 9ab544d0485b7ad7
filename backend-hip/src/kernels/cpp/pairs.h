// Codes become numbers two at a time, in the halves of a word. A pair's codes start at the same `bit` of each
// half, and whatever else the word has is ignored.

typedef Vector<f16, 2> Halves;
typedef Array<u32, VECTOR_BYTES / 4> Words;
typedef Array<Words, LINES_PER_CHUNK> Lines;
// Times these, a number stands in both halves, or in all four bytes.
constexpr u32 BOTH = 0x10001, ALL_FOUR = 0x01010101;
constexpr u32 F16_MANTISSA = 10, F16_BIAS = 15, CODE_MASK = (1 << CODE_BITS) - 1;

// CDNA's instructions of three operands take no constant of 32 bits, and only one scalar register. So
// one of two constants is `opaque`, which puts it in a vector register.

// The bits of `word`, but for those of `other` under a mask: v_bfi_b32.
DEVICE u32 blend(u32 word, u32 other, u32 mask) { return (word & ~opaque(mask)) | (other & opaque(mask)); }

// Each half has the byte at its `bit` in `low`, and above it the one in `high`.
DEVICE u32 interleave(u32 low, u32 high, u32 bit) {
    return __builtin_amdgcn_perm(high, low, 0x06020400 + bit / 8 * ALL_FOUR);
}

// Two bytes less `zero`. In the mantissa of 1024, a byte's lowest bit counts one.
DEVICE Halves byte_pair(u32 word, u32 bit, f16 zero) {
    constexpr u32 EXPONENT = (F16_BIAS + F16_MANTISSA) << (F16_MANTISSA - 8);
    return cast<Halves>(interleave(word, EXPONENT * ALL_FOUR, bit)) - (f16(1 << F16_MANTISSA) + zero);
}

// Two codes as subnormals, each where it is in its byte, and what those must be multiplied by.
DEVICE Halves small_pair(u32 word, u32 bit) { return cast<Halves>(word >> bit / 8 * 8 & (CODE_MASK << bit % 8) * BOTH); }
DEVICE f32 small_worth(u32 bit) { return 1 << (F16_BIAS - 1 + F16_MANTISSA - bit % 8); }

// Two codes less `zero`. Each becomes part of the mantissa of the power of two at which its lowest bit counts one.
DEVICE Halves whole_pair(u32 word, u32 bit, f16 zero) {
    if (CODE_BITS == 8) return byte_pair(word, bit, zero);
    const u32 power = F16_MANTISSA - bit % 8, exponent = opaque(((F16_BIAS + power) << F16_MANTISSA) * BOTH);
    return cast<Halves>(cast<u32>(small_pair(word, bit)) | exponent) - (f16(1 << power) + zero);
}

// Two E4M3 floats in an f16's place, where they are too small by FP8_WORTH. Both pairs of a word share all but
// the last instruction. Only NaN's code carries when one is added, and that completes an f16's NaN.
constexpr f32 FP8_WORTH = 256;
DEVICE Halves small_fp8_pair(u32 word, u32 bit) {
    constexpr u32 SIGNS = 0x80 * ALL_FOUR;
    const u32 with_nans = blend(word, (word & ~SIGNS) + ALL_FOUR, SIGNS);
    return cast<Halves>(interleave(word << 7 & SIGNS, blend(with_nans >> 1, word, SIGNS), bit));
}
