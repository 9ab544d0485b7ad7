// What a kernel's source finds on an AMD card, for the host. It comes ahead of that source, whose
// attributes the host's compiler ignores.
#pragma once

#include "instructions.h"

namespace model {

// These are in waves.cpp.
unsigned thread_index();
unsigned block_index(int axis);
void barrier();
void issue(const Operands& operands);
[[noreturn]] void fault(const char* what);

// A compiled kernel, as the stand-in finds it.
struct Kernel {
    void (*run)(const void* parameter);
    char* smem;
    unsigned long smem_bytes;
    // They lie on either side of smem, and any access to them faults.
    char *guard_below, *guard_above;
};

constexpr unsigned long GUARD_BYTES = 1 << 16;

template <class Parameter>
void run(void (*entry)(Parameter), const void* parameter) {
    entry(*static_cast<const Parameter*>(parameter));
}

template <const Instruction& it, class A, class B, class Sums>
Sums multiply(const A& a, const B& b, Sums sums, unsigned index, bool modelled) {
    static_assert(sizeof(A) == it.a_bytes() && sizeof(B) == it.b_bytes() && sizeof(Sums) == it.sum_bytes());
    if (!modelled) fault("a matrix instruction has a modifier that the model lacks");
    issue({&it, &a, &b, &sums, index});
    return sums;
}

}  // namespace model

// The host's compiler refuses these attributes, where it ignores the others.
#define amdgpu_flat_work_group_size(...) used
#define amdgpu_waves_per_eu(...) used

inline unsigned __builtin_amdgcn_workitem_id_x() { return model::thread_index(); }
inline unsigned __builtin_amdgcn_workgroup_id_x() { return model::block_index(0); }
inline unsigned __builtin_amdgcn_workgroup_id_y() { return model::block_index(1); }
inline void __builtin_amdgcn_s_barrier() { model::barrier(); }
inline float __builtin_amdgcn_exp2f(float x) { return __builtin_exp2f(x); }
inline float __builtin_amdgcn_rcpf(float x) { return 1 / x; }

// Memory is coherent here, and nothing is scheduled.
#define __builtin_amdgcn_fence(...) void()
#define __builtin_amdgcn_s_setprio(priority) void()
#define __builtin_amdgcn_sched_barrier(mask) void()

// v_perm_b32: selectors 0 to 7 are bytes of high:low, 8 to 11 the signs of its odd bytes, 12 is zero.
inline unsigned __builtin_amdgcn_perm(unsigned high, unsigned low, unsigned selectors) {
    unsigned long both = (unsigned long)high << 32 | low;
    unsigned result = 0;
    for (int shift = 0; shift < 32; shift += 8) {
        unsigned selector = selectors >> shift & 255;
        unsigned byte = selector < 8    ? both >> 8 * selector & 255
                        : selector < 12 ? (both >> (16 * (selector - 8) + 15) & 1) * 255
                                        : (selector > 12) * 255;
        result |= byte << shift;
    }
    return result;
}

#define MODEL_MFMA(it) (A a, B b, S sums, int cbsz, int abid, int blgp) { \
    return model::multiply<it>(a, b, sums, 0, !cbsz && !abid && !blgp); }
// Without CBSZ, ABID picks one of the sets of positions in the register.
#define MODEL_SMFMAC(it) (A a, B b, S sums, unsigned index, int cbsz, int abid) { \
    return model::multiply<it>(a, b, sums, index >> abid * it.index_bits(), !cbsz); }
#define MODEL_WMMA(it) (A a, B b, S sums) { return model::multiply<it>(a, b, sums, 0, true); }
#define MODEL_SWMMAC(it) (A a, B b, S sums, unsigned index) { \
    return model::multiply<it>(a, b, sums, index, true); }
#define MODEL_WMMA_I8(it) (bool signed_a, A a, bool signed_b, B b, S sums, bool clamp) { \
    return model::multiply<it>(a, b, sums, 0, signed_a && signed_b && !clamp); }
#define MODEL_SWMMAC_I8(it) (bool signed_a, A a, bool signed_b, B b, S sums, unsigned index, bool clamp) { \
    return model::multiply<it>(a, b, sums, index, signed_a && signed_b && !clamp); }

#define MODEL_BUILTIN(signature, builtin, ...) \
    template <class A, class B, class S> S __builtin_amdgcn_##builtin MODEL_##signature(model::builtin)
MODEL_INSTRUCTIONS(MODEL_BUILTIN)
