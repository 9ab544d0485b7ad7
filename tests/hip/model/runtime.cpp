// The stand-in for libamdhip64: one card, whose streams do their work at once.

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <map>
#include <mutex>

#include "model.h"

std::string model::setting(const char* name, const char* otherwise) {
    const char* value = std::getenv(name);
    return value ? value : otherwise;
}

std::string model::arch() { return setting("HIP_MODEL_ARCH", "gfx942:sramecc+:xnack-"); }

namespace {

using model::GUARD_BYTES;
using Event = std::chrono::steady_clock::time_point;

enum Status {
    success = 0,
    invalid_value = 1,
    out_of_memory = 2,
    invalid_configuration = 9,
    invalid_device = 101,
    invalid_image = 200,
    not_found = 500,
    // The model recovers from a kernel's fault, so it doesn't report one that loses a real device.
    assertion = 710,
    launch_failure = 719,
};

constexpr size_t MEMORY_BYTES = size_t(16) << 30;

// hipDeviceProp_tR0600, as far as anygemm reads it.
struct Properties {
    char name[256], identity[32];
    size_t memory_bytes, smem_per_block;
    char limits[84];
    int units;
    char features[768], arch[256], rest[56];
};
static_assert(sizeof(Properties) == 1472);

size_t smem_per_block() { return model::arch().starts_with("gfx950") ? 163840 : 65536; }

// An allocation ends where a guard starts.
struct Allocation {
    char* mapping;
    size_t mapped_bytes, bytes;
};

struct Module {
    std::string entry;
    const model::Kernel* kernel;
    // Its smem is one array of the host, so it runs one block at a time.
    std::mutex running;
};

// With HIP_MODEL_LAUNCHES=N, the card is lost in the launch after so many. Later calls find that out.
std::atomic<long> launches_left = std::stol(model::setting("HIP_MODEL_LAUNCHES", "1000000000"));
Status health() { return launches_left < 0 ? launch_failure : success; }

std::atomic<long> waits;

std::mutex tables;
std::map<const char*, Allocation> allocations;
std::map<std::string, Module> modules;

bool on_device(const void* pointer, size_t bytes) {
    std::lock_guard lock(tables);
    const char* start = static_cast<const char*>(pointer);
    auto after = allocations.upper_bound(start);
    return after != allocations.begin() && (--after, start + bytes <= after->first + after->second.bytes);
}

}  // namespace

extern "C" {

// For tests: how often a stream has been waited for.
long model_waits() { return waits; }

Status hipInit(unsigned flags) { return flags ? invalid_value : success; }
Status hipGetDeviceCount(int* count) { return *count = 1, success; }
Status hipSetDevice(int ordinal) { return ordinal ? invalid_device : success; }
Status hipDeviceSynchronize() { return health(); }
const char* hipGetErrorName(Status status) { return status == assertion ? "hipErrorAssert" : "hipErrorUnknown"; }

Status hipRuntimeGetVersion(int* version) {
    *version = std::stoi(model::setting("HIP_MODEL_VERSION", "70000000"));
    return success;
}

Status hipGetDevicePropertiesR0600(Properties* properties, int ordinal) {
    // With few units, small problems have tails and splits as large ones do on a card.
    *properties = {.name = "Host model", .memory_bytes = MEMORY_BYTES, .smem_per_block = smem_per_block(), .units = 8};
    model::arch().copy(properties->arch, sizeof properties->arch - 1);
    return hipSetDevice(ordinal);
}

Status hipMalloc(void** pointer, size_t bytes) {
    if (bytes > MEMORY_BYTES) return out_of_memory;
    size_t usable = (bytes + GUARD_BYTES - 1) / GUARD_BYTES * GUARD_BYTES, mapped = usable + 2 * GUARD_BYTES;
    auto* mapping = static_cast<char*>(mmap(nullptr, mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    if (mapping == MAP_FAILED || mprotect(mapping + GUARD_BYTES, usable, PROT_READ | PROT_WRITE)) return out_of_memory;
    char* start = mapping + GUARD_BYTES + usable - bytes;
    // New memory may hold anything.
    std::memset(start, 0xff, std::min(bytes, GUARD_BYTES));
    std::lock_guard lock(tables);
    allocations[start] = {mapping, mapped, bytes};
    return *pointer = start, success;
}

Status hipFree(void* pointer) {
    std::lock_guard lock(tables);
    auto freed = allocations.extract(static_cast<char*>(pointer));
    if (!freed) return invalid_value;
    munmap(freed.mapped().mapping, freed.mapped().mapped_bytes);
    return success;
}

Status hipMemsetAsync(void* to, int value, size_t bytes, void*) {
    if (!on_device(to, bytes)) return invalid_value;
    // Whole pages become zeros without being touched, so buffers of gigabytes cost nothing.
    char *start = static_cast<char*>(to), *end = start + bytes;
    size_t pages = bytes / getpagesize() * getpagesize();
    if (value == 0 && madvise(end - pages, pages, MADV_DONTNEED) == 0) end -= pages;
    return std::fill(start, end, value), success;
}

Status hipMemcpyAsync(void* to, const void* from, size_t bytes, int kind, void*) {
    bool to_device = kind & 1, from_device = kind & 2;
    if (bytes && (on_device(to, bytes) != to_device || on_device(from, bytes) != from_device)) return invalid_value;
    return std::memcpy(to, from, bytes), success;
}

Status hipStreamCreateWithFlags(char** stream, unsigned) { return *stream = new char, success; }
Status hipStreamSynchronize(char*) { return ++waits, health(); }
Status hipStreamDestroy(char* stream) { return delete stream, success; }

Status hipEventCreate(Event** event) { return *event = new Event, success; }
Status hipEventRecord(Event* event, void*) { return *event = Event::clock::now(), success; }
Status hipEventSynchronize(Event*) { return health(); }
Status hipEventDestroy(Event* event) { return delete event, success; }

Status hipEventElapsedTime(float* ms, Event* start, Event* end) {
    *ms = std::chrono::duration<float, std::milli>(*end - *start).count();
    return success;
}

Status hipModuleLoadData(Module** module, const char* path) {
    std::lock_guard lock(tables);
    *module = &modules[path];
    if ((*module)->kernel) return success;
    void* library = dlopen(path, RTLD_NOW);
    if (!library) return std::fprintf(stderr, "host model: %s\n", dlerror()), invalid_image;
    auto* kernel = static_cast<const model::Kernel*>(dlsym(library, "model_kernel"));
    bool guarded = kernel->guard_below < kernel->smem && kernel->smem < kernel->guard_above;
    if (!guarded || kernel->smem_bytes > smem_per_block()) return invalid_image;
    for (char* guard : {kernel->guard_below, kernel->guard_above}) mprotect(guard, GUARD_BYTES, PROT_NONE);
    std::string file = std::strrchr(path, '/') + 1;
    (*module)->entry = file.substr(0, file.find('-')), (*module)->kernel = kernel;
    return success;
}

Status hipModuleGetFunction(Module** function, Module* module, const char* name) {
    return *function = module, module->entry == name ? success : not_found;
}

// Modules of one source share a library, which stays loaded.
Status hipModuleUnload(Module*) { return success; }

Status hipModuleLaunchKernel(Module* function, unsigned width, unsigned height, unsigned depth, unsigned threads,
                             unsigned threads_y, unsigned threads_z, unsigned dynamic_smem, void*, void** parameters,
                             void** extra) {
    bool modelled = depth == 1 && threads_y == 1 && threads_z == 1 && !dynamic_smem && !extra;
    if (!modelled || !width || !height || !threads || threads > 1024 || size_t(width) * threads >> 32)
        return invalid_configuration;
    if (--launches_left < 0) return success;
    std::lock_guard lock(function->running);
    std::string fault = model::run_grid(*function->kernel, parameters[0], width, height, threads);
    if (fault.empty()) return success;
    std::fprintf(stderr, "host model: %s: %s\n", function->entry.c_str(), fault.c_str());
    return assertion;
}
}
