// `mma.sync` and `mma.sp`.
//
// An instruction's products are summed as doubles, in the order of k, and rounded once. So a sum depends
// neither on its place in the tile nor on which operand is A. A card's bits differ: it truncates.

#include <array>
#include <cmath>
#include <cstdio>

#include "minifloat.h"
#include "opcode.h"
#include "warp.h"

namespace ptx {
namespace {

constexpr int N = 8, MOST_M = 16, MOST_K = 64;

struct Tf32 {
    static constexpr int BITS = 32;
    static float decode(uint32_t code) { return std::bit_cast<float>(code & ~0x1fffu); }
};

template <class T>
struct Integer {
    static constexpr int BITS = 8;
    static float decode(uint32_t code) { return T(code); }
};

// A register of A or B is a block of 8 rows (for B, columns) by 4 lanes' elements along k.
using Reader = void(const Warp&, Operand, double* block, int row_stride, int k_stride);

template <class F>
void read_block(const Warp& warp, Operand operand, double* block, int row_stride, int k_stride) {
    constexpr int EACH = 32 / F::BITS;
    double values[EACH][LANES];
    for (int index = 0; index < EACH; index++)
        for (int lane = 0; lane < LANES; lane++) values[index][lane] = F::decode(warp.get<uint32_t>(operand, lane) >> index * F::BITS);
    for (int row = 0; row < 8; row++)
#pragma GCC unroll 16
        for (int k = 0; k < 4 * EACH; k++) block[row * row_stride + k * k_stride] = values[k % EACH][4 * row + k / EACH];
}

void read_f64_block(const Warp& warp, Operand operand, double* block, int row_stride, int k_stride) {
    for (int lane = 0; lane < LANES; lane++) block[lane / 4 * row_stride + lane % 4 * k_stride] = warp.get<double>(operand, lane);
}

struct Type {
    const char *name, *sum;
    int per_register;
    Reader* read;
};

const Type TYPES[] = {
    {"f16", "f32", 2, read_block<F16>},   {"bf16", "f32", 2, read_block<Bf16>},          {"tf32", "f32", 1, read_block<Tf32>},
    {"e4m3", "f32", 4, read_block<E4m3>}, {"e5m2", "f32", 4, read_block<E5m2>},          {"f64", "f64", 1, read_f64_block},
    {"s8", "s32", 4, read_block<Integer<int8_t>>}, {"u8", "s32", 4, read_block<Integer<uint8_t>>},
};

// An instruction's settings.
struct Form {
    uint8_t m, k, a_type, b_type;
    bool is_sparse, is_ordered;
    uint16_t unused = 0;

    int kept() const { return is_sparse ? k / 2 : k; }
    int block_depth() const { return 4 * TYPES[a_type].per_register; }
    size_t a_registers() const { return m / 8 * kept() / block_depth(); }
    size_t b_registers() const { return k / block_depth(); }
    size_t sum_registers() const { return m / 4; }
};

// The four bits that give the places of the two that `row` keeps of its `group`th four elements.
uint32_t places(const Warp& warp, Form form, const Operand* metadata, int row, int group) {
    // A row and the one 8 below it have a bit for each k, in as many of their four lanes as that takes.
    int first = row % 8 * 4 + warp.get<int>(metadata[1], 0) * (form.k / 16) % 4, lower = row / 8;
    if (TYPES[form.a_type].per_register == 2) return warp.get<uint32_t>(metadata[0], first + group / 4) >> (16 * lower + group % 4 * 4) & 15;
    return warp.get<uint32_t>(metadata[0], first + group / 8 * 2 + lower) >> group % 8 * 4 & 15;
}

template <class Sum>
void multiply(Warp& warp, const Instruction& instruction, Mask mask) {
    require_all_lanes(mask);
    Form form = std::bit_cast<Form>(instruction.settings);
    const Operand *d = instruction.operands.data(), *a = d + form.sum_registers(), *b = a + form.a_registers(), *c = b + form.b_registers();
    int down = form.m / 8, depth = form.block_depth(), kept = form.kept();

    using Line = double __attribute__((vector_size(N * sizeof(double))));
    double left[MOST_M][MOST_K];
    Line right[MOST_K], sums[MOST_M] = {};
    for (int index = 0; a + index < b; index++) TYPES[form.a_type].read(warp, a[index], &left[index % down * 8][index / down * depth], MOST_K, 1);
    for (int index = 0; b + index < c; index++) TYPES[form.b_type].read(warp, b[index], reinterpret_cast<double*>(&right[index * depth]), 1, N);

    // Register 2i + j of the sums has, in lane l, row 8i + l / 4 and column 2 (l mod 4) + j.
    auto sum_of = [&](int index, int lane) -> double { return sums[index / 2 * 8 + lane / 4][lane % 4 * 2 + index % 2]; };
    if (form.is_sparse) {
        for (int row = 0; row < form.m; row++)
            for (int group = 0; group < kept / 2; group++) {
                uint32_t both = places(warp, form, c + form.sum_registers(), row, group), first = both & 3, second = both >> 2;
                sums[row] += left[row][2 * group] * right[4 * group + first];
                sums[row] += left[row][2 * group + 1] * right[4 * group + second];
                // The ISA leaves the whole instruction's behaviour undefined, not just this row's.
                if (form.is_ordered ? first >= second : first == second) throw Fault{"the metadata of row " + std::to_string(row) + " isn't valid"};
            }
    } else if (!std::is_same_v<Sum, double>) {
        for (int top = 0; top < form.m; top += 8)
            for (int k = 0; k < kept; k++)
#pragma GCC unroll 8
                for (int row = 0; row < 8; row++) sums[top + row] += left[top + row][k] * right[k];
    }

    Sum results[MOST_M / 4][LANES];
    for (int index = 0; index < form.m / 4; index++)
        for (int lane = 0; lane < LANES; lane++) {
            Sum& result = results[index][lane] = warp.get<Sum>(c[index], lane);
            double sum = sum_of(index, lane);
            if constexpr (std::is_same_v<Sum, float>) result = result + sum;
            else if constexpr (std::is_same_v<Sum, int32_t>) result += sum == sum ? int32_t(sum) : INT32_MAX;
            else
                for (int k = 0; k < kept; k++) result = std::fma(left[index / 2 * 8 + lane / 4][k], right[k][lane % 4 * 2 + index % 2], result);
        }
    for (int index = 0; index < form.m / 4; index++) warp.set(d[index], results[index], ALL);
}

}  // namespace

Handler matrix_handler(Opcode op, Instruction& instruction) {
    if (op.name != "mma" || !op.take("sync") || !op.take("aligned") || !op.take("row") || !op.take("col")) return nullptr;
    bool is_ordered = op.take("sp::ordered_metadata"), is_sparse = is_ordered || op.take("sp");
    // What is left is the shape, and the types of D, A, B and C.
    const std::vector<std::string>& parts = op.modifiers;
    uint8_t m, k;
    if (parts.size() != 5 || std::sscanf(parts[0].c_str(), "m%hhun8k%hhu", &m, &k) != 2 || (m != 8 && m != 16) || k > MOST_K) return nullptr;
    auto type = [&](const std::string& name) { return std::ranges::find(TYPES, name, [](Type it) { return std::string(it.name); }); };
    const Type *a = type(parts[2]), *b = type(parts[3]);
    if (a == std::end(TYPES) || b == std::end(TYPES) || a->per_register != b->per_register) return nullptr;
    if (parts[1] != a->sum || parts[1] != b->sum || parts[4] != parts[1] || (is_sparse && a->per_register == 1)) return nullptr;

    Form form{m, k, uint8_t(a - TYPES), uint8_t(b - TYPES), is_sparse, is_ordered};
    std::vector<size_t> lengths = {form.sum_registers(), form.a_registers(), form.b_registers(), form.sum_registers()};
    if (is_sparse) lengths.insert(lengths.end(), {1, 1});
    if (op.lengths != lengths) return nullptr;
    std::ranges::copy(std::bit_cast<std::array<uint32_t, 2>>(form), instruction.settings);
    return parts[1] == "f32" ? multiply<float> : parts[1] == "s32" ? multiply<int32_t> : multiply<double>;
}

}  // namespace ptx
