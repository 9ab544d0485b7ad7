// A table lies in registers, as words that have one byte of each of four values. A lookup gives that byte for
// the codes at the low ends of a word's four bytes.

DEVICE u32 look_up_in_eight(u32 codes, u32 first, u32 second) {
    return __builtin_amdgcn_perm(second, first, codes & (CODE_MASK & 7) * ALL_FOUR);
}

// The upper eight values are the negatives of the lower, and this byte has their signs.
DEVICE u32 look_up_with_signs(u32 codes, u32 first, u32 second) {
    return blend(look_up_in_eight(codes, first, second), codes << 4, 0x80 * ALL_FOUR);
}

DEVICE u32 look_up_in_sixteen(u32 codes, u32 first, u32 second, u32 third, u32 fourth) {
    const u32 lower = look_up_in_eight(codes, first, second), upper = look_up_in_eight(codes, third, fourth);
    return __builtin_amdgcn_perm(upper, lower, blend(0x03020100, codes >> 1, 4 * ALL_FOUR));
}

// Two f32, from the lookups of their bytes, the lowest first.
DEVICE Array<f32, 2> wide_pair(u32 first, u32 second, u32 third, u32 fourth, u32 bit) {
    const u32 low = interleave(first, second, bit), high = interleave(third, fourth, bit);
    return {cast<f32>(__builtin_amdgcn_perm(high, low, 0x05040100)), cast<f32>(__builtin_amdgcn_perm(high, low, 0x07060302))};
}
