// One of 16 bytes, which lie in four words.
DEVICE u8 look_up(u32 code, u32 first, u32 second, u32 third, u32 fourth) {
    const u32 within_half = code % 8;
    return code < 8 ? __builtin_amdgcn_perm(second, first, within_half) : __builtin_amdgcn_perm(fourth, third, within_half);
}
