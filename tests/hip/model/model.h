// What the parts of the stand-in ask of each other.
#pragma once

#include <string>

#include "device.h"

namespace model {

// The environment's value for `name`, or `otherwise`.
std::string setting(const char* name, const char* otherwise);

// The card's gcnArchName.
std::string arch();

// Runs every block of a grid. Returns what went wrong, or nothing.
std::string run_grid(const Kernel& kernel, const void* parameter, unsigned width, unsigned height, unsigned threads);

// Carries out an instruction on the operands of a whole wave.
void execute(const Instruction& instruction, const Operands* lanes);

}  // namespace model
