// Shared memory, as words.

DEVICE u32 get_shared(u32 i) { return load<u32>(smem + 4 * i); }
DEVICE void set_shared(u32 i, u32 value) { store(smem + 4 * i, value); }
DEVICE u32 increment(u32 i) { return __atomic_fetch_add((u32*)smem + i, 1, __ATOMIC_RELAXED); }
