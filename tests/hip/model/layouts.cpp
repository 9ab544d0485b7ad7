// Prints where the model puts each element, as: arch instruction operand row col lane bit bits

#include <cstdio>

#include "instructions.h"

using namespace model;

static void print(const Instruction& it) {
    auto line = [&](const char* operand, int row, int col, Place place, int width, int copies) {
        for (int copy = 0; copy < copies; copy++)
            std::printf("%s %s %s %d %d %d %d %d\n", it.arch, it.name, operand, row, col, place.lane + SIDE * copy,
                        place.bit, width);
    };
    for (int side = 0; side < SIDE; side++) {
        for (int at = 0; at < it.k; at++) {
            line("b", at, side, it.dense_place(side, at), bits(it.b), it.copies());
            if (it.sparse) {
                line("a", side, at, it.kept_place(side, at), 2 * bits(it.a), 1);
                line("idx", side, at, it.index_place(side, at), 4, 1);
            } else {
                line("a", side, at, it.dense_place(side, at), bits(it.a), it.copies());
            }
        }
        for (int col = 0; col < SIDE; col++) line("cd", side, col, it.sum_place(side, col), bits(it.sum()), 1);
    }
}

#define PRINT(signature, builtin, ...) print(builtin);

int main() { MODEL_INSTRUCTIONS(PRINT) }
