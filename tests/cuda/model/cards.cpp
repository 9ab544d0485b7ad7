// The cards and their contexts. A card's context is its row of the table.

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "model.h"

using namespace model;

namespace {

// CUDA_MODEL_CARD is a part of the name of the card to list first, such as A100.
std::vector<Card> chosen_first(std::vector<Card> cards) {
    const char* wanted = setting("CUDA_MODEL_CARD");
    if (!wanted) return cards;
    auto chosen = std::ranges::find_if(cards, [&](const Card& card) { return std::strstr(card.name, wanted); });
    if (chosen == cards.end()) return std::fprintf(stderr, "CUDA_MODEL_CARD: no card's name has %s\n", wanted), std::vector<Card>();
    std::rotate(cards.begin(), chosen, chosen + 1);
    return cards;
}

// The shared memory is that of the CUDA programming guide's table of compute capabilities.
const std::vector<Card> CARDS = chosen_first({
    {"NVIDIA GeForce GTX 1660", 75, 22, 64 << 10},   {"NVIDIA GeForce RTX 3060", 86, 28, 99 << 10},
    {"NVIDIA GeForce RTX 4090", 89, 128, 99 << 10},  {"NVIDIA GeForce RTX 5090", 120, 170, 99 << 10},
    {"NVIDIA A100", 80, 108, 163 << 10},             {"NVIDIA H100", 90, 132, 227 << 10},
    {"NVIDIA B200", 100, 148, 227 << 10},
});

enum Attribute { clock_khz = 13, multiprocessors = 16, memory_khz = 36, bus_bits = 37, major = 75, minor = 76, smem_opt_in = 97, memory_pools = 115 };

thread_local const Card* current;

}  // namespace

const Card& model::current_card() { return *current; }

int model::driver_version() {
    const char* version = std::getenv("CUDA_MODEL_VERSION");
    return version ? std::atoi(version) : 13000;
}

extern "C" {

Status cuInit(unsigned flags) { return flags ? invalid_value : success; }
Status cuDriverGetVersion(int* version) { return *version = driver_version(), success; }
Status cuGetErrorName(Status, const char** name) { return *name = "CUDA_ERROR", success; }
Status cuGetErrorString(Status, const char** text) { return *text = "the stand-in refuses it", success; }

Status cuDeviceGetCount(int* count) { return *count = std::size(CARDS), success; }
Status cuDeviceGet(int* card, unsigned ordinal) {
    return *card = ordinal, ordinal < std::size(CARDS) ? success : invalid_device;
}
Status cuDeviceGetName(char* name, int bytes, int card) {
    return std::snprintf(name, bytes, "%s", CARDS[card].name), success;
}
Status cuDeviceTotalMem_v2(size_t* bytes, int) { return *bytes = size_t(6) << 30, success; }

Status cuDeviceGetAttribute(int* value, Attribute attribute, int card) {
    switch (attribute) {
    case multiprocessors: return *value = CARDS[card].units, success;
    // Every card has an H100's clocks and bus.
    case clock_khz: return *value = 1980000, success;
    case memory_khz: return *value = 2619000, success;
    case bus_bits: return *value = 5120, success;
    case major: return *value = CARDS[card].capability / 10, success;
    case minor: return *value = CARDS[card].capability % 10, success;
    case smem_opt_in: return *value = CARDS[card].smem_per_block, success;
    case memory_pools: return *value = 1, success;
    }
    return invalid_value;
}

Status cuDevicePrimaryCtxRetain(const Card** context, int card) { return *context = &CARDS[card], success; }
Status cuDevicePrimaryCtxRelease_v2(int) { return success; }
Status cuCtxGetCurrent(const Card** context) { return *context = current, success; }
Status cuCtxSetCurrent(const Card* context) { return current = context, success; }
Status cuCtxSynchronize() { return success; }
}
