// The arithmetic of the matrix instructions: gather the matrices from the lanes, multiply, scatter.

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <map>

#include "model.h"

namespace model {
namespace {

constexpr int MAX_K = 64;

template <class T>
T load(const void* registers, int bit) {
    T value;
    std::memcpy(&value, static_cast<const char*>(registers) + bit / 8, sizeof value);
    return value;
}

// OCP's E4M3, which has no infinity.
const auto FP8 = [] {
    std::array<float, 256> values;
    for (int code = 0; code < 128; code++) {
        int exponent = code >> 3, fraction = code & 7;
        values[code] = code == 127 ? NAN
                       : exponent  ? std::ldexp(8 + fraction, exponent - 10)
                                   : std::ldexp(fraction, -9);
        values[code + 128] = -values[code];
    }
    return values;
}();

double value(Type type, const void* registers, int bit) {
    switch (type) {
    case Type::f64: return load<double>(registers, bit);
    case Type::f32: return load<float>(registers, bit);
    case Type::xf32: return std::bit_cast<float>(load<uint32_t>(registers, bit) & ~0x1fffu);
    case Type::f16: return float(load<_Float16>(registers, bit));
    case Type::bf16: return std::bit_cast<float>(uint32_t(load<uint16_t>(registers, bit)) << 16);
    case Type::fp8: return FP8[load<uint8_t>(registers, bit)];
    case Type::bf8: return float(std::bit_cast<_Float16>(uint16_t(load<uint8_t>(registers, bit) << 8)));
    case Type::i8: return load<int8_t>(registers, bit);
    case Type::i32: return load<int32_t>(registers, bit);
    }
}

void store(Type type, void* registers, int bit, double sum) {
    auto put = [&](auto it) { std::memcpy(static_cast<char*>(registers) + bit / 8, &it, sizeof it); };
    if (type == Type::f64) put(sum);
    else if (type == Type::f32) put(float(sum));
    else put(uint32_t(int64_t(sum)));
}

// An instruction's places, worked out once.
struct Places {
    Place dense[SIDE][MAX_K], kept[SIDE][MAX_K], index[SIDE][MAX_K], sum[SIDE][SIDE];

    explicit Places(const Instruction& it) {
        for (int line = 0; line < SIDE; line++) {
            for (int at = 0; at < it.k; at++) {
                dense[line][at] = it.dense_place(line, at);
                kept[line][at] = it.kept_place(line, at);
                index[line][at] = it.index_place(line, at);
            }
            for (int col = 0; col < SIDE; col++) sum[line][col] = it.sum_place(line, col);
        }
    }
};

void check_copies(const Instruction& it, const Operands* lanes) {
    for (int lane = 0; it.copies() > 1 && lane < SIDE; lane++) {
        const Operands &first = lanes[lane], &second = lanes[lane + SIDE];
        if (std::memcmp(first.a, second.a, it.a_bytes()) || std::memcmp(first.b, second.b, it.b_bytes()))
            fault("the halves of a wave gave WMMA different operands");
    }
}

}  // namespace

void execute(const Instruction& it, const Operands* lanes) {
    thread_local std::map<std::string, Places, std::less<>> known[3];
    auto& of_cores = known[int(it.cores)];
    auto found = of_cores.find(it.name);
    const Places& places = (found != of_cores.end() ? found : of_cores.emplace(it.name, it).first)->second;
    check_copies(it, lanes);

    double b[MAX_K][SIDE];
    for (int col = 0; col < SIDE; col++)
        for (int at = 0; at < it.k; at++) {
            auto [lane, bit] = places.dense[col][at];
            b[at][col] = value(it.b, lanes[lane].b, bit);
        }

    for (int row = 0; row < SIDE; row++) {
        double sums[SIDE];
        for (int col = 0; col < SIDE; col++) {
            auto [lane, bit] = places.sum[row][col];
            sums[col] = value(it.sum(), lanes[lane].sums, bit);
        }
        auto add = [&](int lane, int bit, int at) {
            double a = value(it.a, lanes[lane].a, bit);
            for (int col = 0; col < SIDE; col++) sums[col] += a * b[at][col];
        };
        for (int at = 0; at < it.k; at += it.sparse ? 4 : 1) {
            auto [lane, bit] = (it.sparse ? places.kept : places.dense)[row][at];
            if (!it.sparse) {
                add(lane, bit, at);
                continue;
            }
            unsigned positions = lanes[lane].index >> places.index[row][at].bit;
            add(lane, bit, at + (positions & 3));
            add(lane, bit + bits(it.a), at + (positions >> 2 & 3));
        }
        for (int col = 0; col < SIDE; col++) {
            auto [lane, bit] = places.sum[row][col];
            store(it.sum(), lanes[lane].sums, bit, sums[col]);
        }
    }
}

}  // namespace model
