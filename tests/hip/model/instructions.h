// AMD's matrix instructions, and where their elements lie in a wave's registers.
//
// Nothing here comes from anygemm's own description of the lanes, which is what the model tests.
// check_layouts.py compares it with AMD's tables.
#pragma once

namespace model {

enum class Cores { cdna, rdna3, rdna4 };
enum class Type { f64, f32, xf32, f16, bf16, fp8, bf8, i8, i32 };

// The rows of A and the columns of B, in every instruction.
constexpr int SIDE = 16;

constexpr int bits(Type type) {
    constexpr int of[] = {64, 32, 32, 16, 16, 8, 8, 8, 32};
    return of[int(type)];
}

// A lane, and a bit of an operand's registers in it.
struct Place {
    int lane, bit;
};

struct Instruction {
    // What AMD's tables call the architecture and the instruction.
    const char *arch, *name;
    Cores cores;
    int k;
    Type a, b;
    bool sparse = false;

    constexpr int wave() const { return cores == Cores::cdna ? 64 : 32; }
    constexpr Type sum() const { return a == Type::f64 ? a : a == Type::i8 ? Type::i32 : Type::f32; }

    // The groups of 16 lanes that share out k. Under RDNA 3, the second group repeats the first.
    constexpr int groups() const { return cores == Cores::rdna3 ? 1 : wave() / SIDE; }
    constexpr int copies() const { return wave() / SIDE / groups(); }

    // The neighbours along k that one group holds before it is the next one's turn.
    constexpr int run() const {
        return cores == Cores::rdna4 ? (sparse ? 128 : 64) / bits(b) : k / groups();
    }

    // What one lane holds.
    constexpr int b_bytes() const { return k / groups() * bits(b) / 8; }
    constexpr int a_bytes() const { return sparse ? b_bytes() / 2 : b_bytes(); }
    constexpr int sum_bytes() const { return SIDE * SIDE / wave() * bits(sum()) / 8; }
    constexpr int index_bits() const { return k / groups(); }

    // B's element (at, line), and a dense A's element (line, at).
    constexpr Place dense_place(int line, int at) const {
        int turn = at / run(), element = turn / groups() * run() + at % run();
        return {line + SIDE * (turn % groups()), element * bits(b)};
    }

    // The two values that a sparse A keeps of the four around (row, at).
    constexpr Place kept_place(int row, int at) const {
        Place dense = dense_place(row, at / 4 * 4);
        return {dense.lane, dense.bit / 2};
    }

    // Their positions among the four, in two bits each.
    constexpr Place index_place(int row, int at) const {
        Place dense = dense_place(row, at / 4 * 4);
        return {dense.lane, dense.bit / bits(b)};
    }

    constexpr Place sum_place(int row, int col) const {
        int lane_groups = wave() / SIDE, held = SIDE / lane_groups;
        bool in_turn = cores == Cores::rdna3 || a == Type::f64;
        return in_turn ? Place{col + SIDE * (row % lane_groups), row / lane_groups * bits(sum())}
                       : Place{col + SIDE * (row / held), row % held * bits(sum())};
    }
};

// X(the builtin's signature, the builtin, then the fields of an Instruction)
#define MODEL_INSTRUCTIONS(X)                                                                      \
    X(MFMA, mfma_f64_16x16x4f64, cdna2, mfma_f64_16x16x4f64, cdna, 4, f64, f64, false)             \
    X(MFMA, mfma_f32_16x16x4f32, cdna2, mfma_f32_16x16x4f32, cdna, 4, f32, f32, false)             \
    X(MFMA, mfma_f32_16x16x16f16, cdna2, mfma_f32_16x16x16f16, cdna, 16, f16, f16, false)          \
    X(MFMA, mfma_f32_16x16x16bf16_1k, cdna2, mfma_f32_16x16x16bf16_1k, cdna, 16, bf16, bf16, false) \
    X(MFMA, mfma_i32_16x16x16i8, cdna2, mfma_i32_16x16x16i8, cdna, 16, i8, i8, false)              \
    X(MFMA, mfma_i32_16x16x32_i8, cdna3, mfma_i32_16x16x32_i8, cdna, 32, i8, i8, false)            \
    X(MFMA, mfma_f32_16x16x8_xf32, cdna3, mfma_f32_16x16x8_xf32, cdna, 8, xf32, xf32, false)       \
    MODEL_EIGHT_BIT(X, fp8, fp8)                                                                   \
    MODEL_EIGHT_BIT(X, fp8, bf8)                                                                   \
    MODEL_EIGHT_BIT(X, bf8, fp8)                                                                   \
    MODEL_EIGHT_BIT(X, bf8, bf8)                                                                   \
    MODEL_HALVES(X, f16)                                                                           \
    MODEL_HALVES(X, bf16)                                                                          \
    X(SMFMAC, smfmac_i32_16x16x64_i8, cdna3, smfmac_i32_16x16x64_i8, cdna, 64, i8, i8, true)       \
    X(WMMA_I8, wmma_i32_16x16x16_iu8_w32, rdna3, wmma_i32_16x16x16_iu8, rdna3, 16, i8, i8, false)  \
    X(WMMA_I8, wmma_i32_16x16x16_iu8_w32_gfx12, rdna4, wmma_i32_16x16x16_iu8, rdna4, 16, i8, i8, false) \
    X(SWMMAC_I8, swmmac_i32_16x16x32_iu8_w32, rdna4, swmmac_i32_16x16x32_iu8, rdna4, 32, i8, i8, true)

// They are OCP's types here, as on gfx950. gfx942 reads the same bits as other values.
#define MODEL_EIGHT_BIT(X, a, b)                                                                   \
    X(MFMA, mfma_f32_16x16x32_##a##_##b, cdna3, mfma_f32_16x16x32_##a##_##b, cdna, 32, a, b, false) \
    X(WMMA, wmma_f32_16x16x16_##a##_##b##_w32_gfx12, rdna4, wmma_f32_16x16x16_##a##_##b, rdna4, 16, a, b, false)

#define MODEL_HALVES(X, t)                                                                         \
    X(SMFMAC, smfmac_f32_16x16x32_##t, cdna3, smfmac_f32_16x16x32_##t, cdna, 32, t, t, true)       \
    X(WMMA, wmma_f32_16x16x16_##t##_w32, rdna3, wmma_f32_16x16x16_##t, rdna3, 16, t, t, false)     \
    X(WMMA, wmma_f32_16x16x16_##t##_w32_gfx12, rdna4, wmma_f32_16x16x16_##t, rdna4, 16, t, t, false) \
    X(SWMMAC, swmmac_f32_16x16x32_##t##_w32, rdna4, swmmac_f32_16x16x32_##t, rdna4, 32, t, t, true)

#define MODEL_DEFINE(signature, builtin, arch, name, cores, k, a, b, sparse) \
    inline constexpr Instruction builtin{#arch, "v_" #name, Cores::cores, k, Type::a, Type::b, sparse};
MODEL_INSTRUCTIONS(MODEL_DEFINE)

// What one lane gives to an instruction. The sums are updated in place.
struct Operands {
    const Instruction* instruction;
    const void *a, *b;
    void* sums;
    unsigned index;
};

}  // namespace model
