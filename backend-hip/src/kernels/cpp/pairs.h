// Codes become numbers two at a time, in the halves of a word.

typedef Vector<f16, 2> Halves;
typedef Array<u32, VECTOR_BYTES / 4> Words;
typedef Array<Words, LINES_PER_CHUNK> Lines;
// Times this, a number stands in both halves.
constexpr u32 BOTH = 0x10001;

// The two codes that start at a `bit` of each half of a word, less `zero`. A code stays where it is in its
// byte, and becomes part of the mantissa of the power of two at which its lowest bit counts one.
DEVICE Halves whole_pair(u32 word, u32 bit, f16 zero) {
    constexpr u32 MANTISSA = 10, BIAS = 15;
    const u32 in_byte = bit % 8, mask = ((1 << CODE_BITS) - 1) << in_byte, power = MANTISSA - in_byte;
    // CDNA's instruction for both the mask and the exponent takes only one constant.
    const u32 exponent = opaque(((BIAS + power) << MANTISSA) * BOTH);
    const u32 biased = (word >> (bit - in_byte) & mask * BOTH) | exponent;
    return cast<Halves>(biased) - (f16(1 << power) + zero);
}

// The E4M3 floats in the low byte of each half. In an f16's place they are 256 times too small. Only NaN's
// code carries when one is added, and that carry completes the exponent of an f16's NaN.
DEVICE Halves fp8_pair(u32 word) {
    const u32 codes = word & 0x7f * BOTH, nans = (codes + BOTH) & 0x80 * BOTH, signs = word & 0x80 * BOTH;
    return cast<Halves>(opaque((codes | nans) << 7 | signs << 8)) * f16(256);
}

// The entries of a table of bytes, for the codes in the low nibbles of a word's four bytes.
DEVICE u32 look_up_four(u32 codes, u32 first, u32 second, u32 third, u32 fourth) {
    const u32 within_half = codes & 0x07070707, lower = __builtin_amdgcn_perm(second, first, within_half);
    if (CODE_BITS < 4) return lower;
    const u32 upper = __builtin_amdgcn_perm(fourth, third, within_half);
    return __builtin_amdgcn_perm(upper, lower, (codes >> 1 & 0x04040404) | 0x03020100);
}

// Two of four f16, whose low and high bytes lie apart: those of the codes at a `bit` of each half.
DEVICE Halves table_pair(u32 low, u32 high, u32 bit) {
    return cast<Halves>(__builtin_amdgcn_perm(high, low, 0x06020400 + bit / 8 * 0x01010101));
}
