// One kernel as a library for the host. SOURCE is the file that anygemm emitted, and ENTRY its function.

#include "device.h"

alignas(model::GUARD_BYTES) char model_guard_below[model::GUARD_BYTES];
// A kernel's own smem hides this one.
char smem[1];

#include SOURCE

alignas(model::GUARD_BYTES) char model_guard_above[model::GUARD_BYTES];

namespace anygemm {
constexpr auto& model_smem = smem;
}

extern "C" const model::Kernel model_kernel = {
    [](const void* parameter) { model::run(ENTRY, parameter); },
    anygemm::model_smem,
    sizeof anygemm::model_smem,
    model_guard_below,
    model_guard_above,
};
