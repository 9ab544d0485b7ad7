// A block's threads, as fibers.
//
// Waves are as far out of step as barriers allow: each runs all the way to its next barrier before
// another starts. So where a barrier is missing, a wave reads smem that isn't written yet, or
// overwrites what others have still to read. The lanes of a wave meet at each matrix instruction.

#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <deque>

#include "model.h"

namespace model {
namespace {

constexpr size_t STACK_BYTES = 1 << 20;
// It is a NaN in every float type.
constexpr char POISON = '\xff';

enum class State { ready, at_instruction, at_barrier, ended };

// `swapcontext` makes a system call, so it only starts a fiber, and `_longjmp` does all the switching.
struct Fiber {
    jmp_buf start, paused;
    jmp_buf* next;
    State state;
    void* stack;

    Fiber();
    ~Fiber() { munmap(stack, STACK_BYTES); }
};

// The block that a thread of the host is running.
struct Block {
    const Kernel* kernel;
    const void* parameter;
    unsigned index[2], thread, wave_size;
    Operands operands[64];
    Fiber* fiber;
    jmp_buf scheduler, failed;
    const char* fault;
};

thread_local Block block;
thread_local std::deque<Fiber> fibers;

void pause(State state) {
    Fiber& fiber = *block.fiber;
    fiber.state = state, fiber.next = &fiber.paused;
    if (!_setjmp(fiber.paused)) _longjmp(block.scheduler, 1);
}

void fiber_main() {
    if (!_setjmp(block.fiber->start)) _longjmp(block.scheduler, 1);
    block.kernel->run(block.parameter);
    pause(State::ended);
}

Fiber::Fiber() {
    stack = mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    mprotect(stack, GUARD_BYTES, PROT_NONE);
    ucontext_t context, unused;
    getcontext(&context);
    context.uc_stack = {.ss_sp = stack, .ss_size = STACK_BYTES};
    makecontext(&context, fiber_main, 0);
    block.fiber = this;
    if (!_setjmp(block.scheduler)) swapcontext(&unused, &context);
}

void resume(unsigned thread) {
    block.thread = thread, block.fiber = &fibers[thread];
    if (!_setjmp(block.scheduler)) _longjmp(*block.fiber->next, 1);
}

// Runs the threads from `first` to `end` until each is at a barrier or has ended.
void run_wave(unsigned first, unsigned end) {
    for (;;) {
        unsigned issuing = 0;
        for (unsigned thread = first; thread < end; thread++) {
            if (fibers[thread].state != State::ended) resume(thread);
            issuing += fibers[thread].state == State::at_instruction;
        }
        if (!issuing) return;
        const Instruction& instruction = *block.operands[0].instruction;
        auto same = [&](const Operands& it) { return it.instruction == &instruction; };
        if (issuing != unsigned(instruction.wave()) || !std::all_of(block.operands, block.operands + issuing, same))
            fault("a matrix instruction wasn't reached by one whole wave");
        execute(instruction, block.operands);
    }
}

void run_block(unsigned threads, bool backwards) {
    // The poison reaches past the end, to show a write that is only a little too far.
    char *smem = block.kernel->smem, *slack = smem + block.kernel->smem_bytes;
    char* slack_end = std::min(slack + 4096, block.kernel->guard_above);
    std::fill(smem, slack_end, POISON);
    for (unsigned thread = 0; thread < threads; thread++)
        fibers[thread].state = State::ready, fibers[thread].next = &fibers[thread].start;

    unsigned size = block.wave_size, waves = (threads + size - 1) / size;
    for (unsigned waiting = threads; waiting;) {
        for (unsigned turn = 0; turn < waves; turn++) {
            unsigned first = size * (backwards ? waves - 1 - turn : turn);
            run_wave(first, std::min(first + size, threads));
        }
        waiting = std::count_if(fibers.begin(), fibers.begin() + threads,
                                [](const Fiber& it) { return it.state == State::at_barrier; });
        if (waiting && waiting < threads) fault("some threads ended while others wait at a barrier");
    }
    if (std::count(slack, slack_end, POISON) != slack_end - slack) fault("a write went past the end of smem");
}

struct sigaction earlier_handlers[NSIG];

void on_signal(int signal) {
    if (!block.kernel) {
        // The instruction faults again, for the handler that was there before.
        sigaction(signal, &earlier_handlers[signal], nullptr);
        return;
    }
    fault(signal == SIGSEGV  ? "an access is outside its memory"
          : signal == SIGFPE ? "an integer is divided by zero"
                             : "an access is misaligned, or outside its array");
}

[[gnu::constructor]] void catch_signals() {
    struct sigaction action = {};
    action.sa_handler = on_signal, action.sa_flags = SA_NODEFER | SA_ONSTACK;
    for (int signal : {SIGSEGV, SIGFPE, SIGILL, SIGTRAP}) sigaction(signal, &action, &earlier_handlers[signal]);
}

}  // namespace

unsigned thread_index() { return block.thread; }
unsigned block_index(int axis) { return block.index[axis]; }
void barrier() { pause(State::at_barrier); }

void issue(const Operands& operands) {
    block.operands[block.thread % block.wave_size] = operands;
    pause(State::at_instruction);
}

void fault(const char* what) {
    block.fault = what;
    _longjmp(block.failed, 1);
}

std::string run_grid(const Kernel& kernel, const void* parameter, unsigned width, unsigned height, unsigned threads) {
    while (fibers.size() < threads) fibers.emplace_back();
    block.kernel = &kernel, block.parameter = parameter, block.fault = nullptr;
    block.wave_size = arch().starts_with("gfx9") ? 64 : 32;
    if (!_setjmp(block.failed)) {
        for (block.index[1] = 0; block.index[1] < height; block.index[1]++)
            for (block.index[0] = 0; block.index[0] < width; block.index[0]++) run_block(threads, block.index[0] % 2);
    }
    block.kernel = nullptr;
    if (!block.fault) return "";
    return block.fault + (", in block " + std::to_string(block.index[0])) + " near thread " + std::to_string(block.thread);
}

}  // namespace model
