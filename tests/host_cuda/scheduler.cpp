// Runs a grid on one host thread, with a fiber for each CUDA thread of the current block.
//
// The order is as unkind as CUDA allows. Blocks, warps and lanes are shuffled, lanes do not move in
// step, and a warp runs ahead of all the others until it reaches a block's barrier.
#include "scheduler.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#ifdef __SSE__
#include <xmmintrin.h>
#endif

Dim3 threadIdx, blockIdx, blockDim, gridDim;

// The linker gathers every __shared__ variable between these.
extern char __start_shared[] __attribute__((weak)), __stop_shared[] __attribute__((weak));

namespace host_cuda {
namespace {

constexpr int WARP = 32, MAX_THREADS = 1024, POISON = 0xCD;
constexpr size_t STACK_BYTES = 64 * 1024 + 320;  // uneven, so that the stacks do not share cache sets

// For GCC's own setjmp, which unlike swapcontext makes no system call.
using Context = void* [5];

struct Fiber {
  Context start, paused;
  bool started;
};

struct Meeting {
  int arrived;
  Site site;
};

struct Warp {
  Meeting meeting;
  unsigned long long offered[WARP], shown[WARP];
};

Context launcher;
Fiber fibers[MAX_THREADS];
Warp warps[MAX_THREADS / WARP];
Meeting block_meeting;
bool any_flag, shown_flag;
int ready[MAX_THREADS], num_ready, num_fibers;
void (*kernel_thread)(void**);
void** kernel_arguments;
unsigned long long random_state;
char failure[512];

unsigned random_below(unsigned limit) {
  random_state = random_state * 6364136223846793005ull + 1442695040888963407ull;
  return (random_state >> 32) * limit >> 32;
}

// Fill `out` with first, first + 1, ... in a random order.
void shuffled(int* out, int count, int first) {
  for (int next = 0; next < count; ++next) {
    const int place = random_below(next + 1);
    out[next] = out[place];
    out[place] = first + next;
  }
}

void wake_warp(int warp) {
  shuffled(ready + num_ready, WARP, warp * WARP);
  num_ready += WARP;
}

void wake_block() {
  int order[MAX_THREADS / WARP] = {};
  shuffled(order, blockDim.x / WARP, 0);
  for (unsigned each = 0; each < blockDim.x / WARP; ++each) wake_warp(order[each]);
}

// `noipa` stops the optimiser from assuming that nothing else ran between a pause and its return.
[[noreturn, gnu::noipa]] void jump(Context to) { __builtin_longjmp(to, 1); }

[[noreturn]] void run_next() {
  if (num_ready == 0) jump(launcher);
  threadIdx.x = ready[--num_ready];
  Fiber& fiber = fibers[threadIdx.x];
  const bool resume = fiber.started;
  fiber.started = true;
  jump(resume ? fiber.paused : fiber.start);
}

[[gnu::noipa]] void pause(Context into) {
  if (!__builtin_setjmp(into)) run_next();
}

void fiber_main() {
  if (!__builtin_setjmp(fibers[num_fibers].start)) jump(launcher);
  kernel_thread(kernel_arguments);
  run_next();
}

[[gnu::noipa]] void add_fiber() {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {malloc(STACK_BYTES), 0, STACK_BYTES};
  makecontext(&context, fiber_main, 0);
  if (!__builtin_setjmp(launcher)) setcontext(&context);
  ++num_fibers;
}

void report(const char* what, Site site) {
  if (!failure[0]) snprintf(failure, sizeof failure, "%s:%d: %s", site.file, site.line, what);
}

// Returns whether this thread is the last of `expected` to arrive.
bool arrive(Meeting& meeting, int expected, Site site) {
  if (meeting.arrived == 0) meeting.site = site;
  if (meeting.site.line != site.line ||
      (meeting.site.file != site.file && strcmp(meeting.site.file, site.file))) {
    report("divergent threads wait at different places", site);
    jump(launcher);
  }
  meeting.arrived = (meeting.arrived + 1) % expected;
  return meeting.arrived == 0;
}

void run_block() {
  if (__start_shared) memset(__start_shared, POISON, __stop_shared - __start_shared);
  for (unsigned thread = 0; thread < blockDim.x; ++thread) fibers[thread].started = false;
  for (Warp& warp : warps) warp.meeting.arrived = 0;
  block_meeting.arrived = num_ready = any_flag = 0;
  wake_block();
  pause(launcher);
  for (const Warp& warp : warps) {
    if (warp.meeting.arrived) report("divergent lanes never reach this warp operation", warp.meeting.site);
  }
  if (block_meeting.arrived) report("divergent threads never reach this barrier", block_meeting.site);
}

// CuPy compiles with flush-to-zero.
struct FlushingToZero {
#ifdef __SSE__
  const unsigned usual = _mm_getcsr();
  FlushingToZero() { _mm_setcsr(usual | 0x8040); }
  ~FlushingToZero() { _mm_setcsr(usual); }
#endif
};

}  // namespace

bool meet_block(bool flag, Site site) {
  any_flag |= flag;
  if (arrive(block_meeting, blockDim.x, site)) {
    shown_flag = any_flag;
    any_flag = false;
    wake_block();
  }
  pause(fibers[threadIdx.x].paused);
  return shown_flag;
}

const unsigned long long* meet_warp(unsigned mask, unsigned long long value, Site site) {
  if (mask != 0xFFFFFFFF) report("the stand-in has only whole-warp operations", site);
  Warp& warp = warps[threadIdx.x / WARP];
  warp.offered[threadIdx.x % WARP] = value;
  if (arrive(warp.meeting, WARP, site)) {
    memcpy(warp.shown, warp.offered, sizeof warp.shown);
    wake_warp(threadIdx.x / WARP);
  }
  pause(fibers[threadIdx.x].paused);
  return warp.shown;
}

const char* run_grid(void (*thread)(void**), void** arguments, Dim3 grid, Dim3 block,
                     unsigned long long seed) {
  while (num_fibers < int(block.x)) add_fiber();
  kernel_thread = thread, kernel_arguments = arguments, gridDim = grid, blockDim = block;
  random_state = seed, failure[0] = 0;
  [[maybe_unused]] const FlushingToZero flushing;

  const int count = grid.x * grid.y * grid.z;
  int* order = static_cast<int*>(calloc(count, sizeof(int)));
  shuffled(order, count, 0);
  for (int each = 0; each < count && !failure[0]; ++each) {
    blockIdx = {order[each] % grid.x, order[each] / grid.x % grid.y, order[each] / grid.x / grid.y};
    run_block();
  }
  free(order);
  return failure[0] ? failure : nullptr;
}

}  // namespace host_cuda
