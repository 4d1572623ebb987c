// Runs a kernel on the host. Each thread of a block is a fiber, which runs alone from one barrier
// to the next. If two threads race, the first to run always wins, so the order changes the result.

#include <sanitizer/asan_interface.h>
#include <string.h>
#include <ucontext.h>

#include "host.h"

enum Order { FORWARD, BACKWARD, SHUFFLED };
enum Outcome { SOUND, BAD_ACCESS, DIVERGENT_BARRIER };

constexpr int MOST_THREADS = 1024, STACK_BYTES = 128 << 10, FINISHED = -1;

// `swapcontext` makes a system call, so it only starts a fiber. The built-in jumps do the rest.
typedef void* Resumption[5];

struct Fiber {
  Resumption resumption;
  bool started;
  int line;  // of the barrier at which it waits
  alignas(16) char stack[STACK_BYTES];
};

Position threadIdx, blockIdx;
static Fiber fibers[MOST_THREADS];
static Resumption scheduler;
static void (*kernel)(char*, char*);
static char *arena, *state;
static bool bad_access;

__attribute__((noinline)) static void jump(Resumption to) { __builtin_longjmp(to, 1); }

__attribute__((noinline)) static void transfer(Resumption from, Resumption to) {
  if (!__builtin_setjmp(from)) jump(to);
}

void wait_at_barrier(int line) {
  fibers[threadIdx.x].line = line;
  transfer(fibers[threadIdx.x].resumption, scheduler);
}

static void serve() {
  for (;;) {
    kernel(arena, state);
    wait_at_barrier(FINISHED);
  }
}

__attribute__((noinline)) static void resume(Fiber& fiber) {
  if (fiber.started) return transfer(scheduler, fiber.resumption);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = fiber.stack;
  context.uc_stack.ss_size = STACK_BYTES;
  __asan_unpoison_memory_region(fiber.stack, STACK_BYTES);
  makecontext(&context, serve, 0);
  fiber.started = true;
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

static unsigned random_state;

static void arrange(unsigned* turns, unsigned count, int order) {
  for (unsigned i = 0; i < count; ++i) {
    turns[i] = order == BACKWARD ? count - 1 - i : i;
    if (order != SHUFFLED) continue;
    random_state = random_state * 1664525 + 1013904223;
    const unsigned other = (random_state >> 8) % (i + 1);
    turns[i] = turns[other];
    turns[other] = i;
  }
}

static bool run_block(unsigned threads, int order) {
  unsigned turns[MOST_THREADS];
  do {
    arrange(turns, threads, order);
    for (unsigned i = 0; i < threads; ++i) resume(fibers[threadIdx.x = turns[i]]);
    for (unsigned i = 0; i < threads; ++i)
      if (fibers[i].line != fibers[0].line) {
        for (Fiber& fiber : fibers) fiber.started = false;
        return false;
      }
  } while (fibers[0].line != FINISHED);
  return true;
}

extern "C" int launch(void (*function)(char*, char*), unsigned blocks, unsigned threads,
                      char* arena_, char* state_, char* shared, size_t shared_bytes, int order) {
  __asan_set_error_report_callback([](const char*) { bad_access = true; });
  kernel = function, arena = arena_, state = state_, bad_access = false, random_state = blocks;
  unsigned turns[blocks];
  arrange(turns, blocks, order);
  for (unsigned i = 0; i < blocks && !bad_access; ++i) {
    blockIdx.x = turns[i];
    memset(shared, 0xFF, shared_bytes);  // NaN
    if (!run_block(threads, order)) return DIVERGENT_BARRIER;
  }
  return bad_access ? BAD_ACCESS : SOUND;
}

// Python is not linked with the sanitizer, so the harness marks the device's memory itself.
extern "C" const char* __asan_default_options() {
  return "verify_asan_link_order=0:detect_leaks=0:halt_on_error=0:handle_segv=0:"
         "detect_stack_use_after_return=0";
}
extern "C" void forbid(char* start, size_t size) { __asan_poison_memory_region(start, size); }
extern "C" void allow(char* start, size_t size) { __asan_unpoison_memory_region(start, size); }
extern "C" bool is_allowed(char* start, size_t size) {
  return !__asan_region_is_poisoned(start, size);
}
