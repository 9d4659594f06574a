// Runs a launch, one group after another. A thread has a fiber to itself only from the time that it first waits,
// so a kernel with no barriers or collectives is a plain loop.
//
// A warp runs all the way to the next barrier before another starts: the widest skew that hardware allows.
// The direction changes at every barrier, group and launch.
#include <sys/mman.h>
#include <ucontext.h>

#include <cstdarg>
#include <cstdio>

#include "runtime.h"

namespace emulator {
Launch* launch;
Span stacks;
unsigned current_thread;

namespace {
typedef void* Context[5];  // For __builtin_setjmp, which is far cheaper than swapcontext.
enum State { UNSTARTED, READY, AT_COLLECTIVE, AT_BARRIER, DONE };

struct Fiber {
  Context start, resume;
};
struct Thread {
  State state;
  Fiber* fiber;
  int line;
  Collective* operation;
};

Context scheduler, caller;
Fiber fibers[MOST_THREADS], *current_fiber;
Thread threads[MOST_THREADS];
void* operands[MOST_THREADS];
unsigned made_fibers, taken_fibers, current_group;
bool backwards;
unsigned first_lane, lanes, turn;  // Of the warp that is running.

[[noreturn]] __attribute__((noinline)) void jump(Context context) { __builtin_longjmp(context, 1); }

__attribute__((noinline)) void transfer(Context from, Context to) {
  if (!__builtin_setjmp(from)) jump(to);
}

Thread& take_turn() {
  current_thread = first_lane + (backwards ? lanes - 1 - turn : turn);
  turn++;
  return threads[current_thread];
}

// A warp's threads all start in its first round, so those after this one have yet to start too.
__attribute__((noinline)) void run_threads() {
  for (;; take_turn()) {
    launch->kernel(launch->arguments.start);
    Thread& thread = threads[current_thread];
    bool waited = thread.state != UNSTARTED;
    thread.state = DONE;
    if (waited || turn == lanes) return;
  }
}

void fiber_main() {
  if (__builtin_setjmp(current_fiber->start)) run_threads();
  jump(scheduler);
}

__attribute__((noinline)) void make_fiber() {
  if (!stacks.start) {
    size_t size = MOST_THREADS * STACK_BYTES;
    void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) fail(nullptr, "the host has no memory for stacks");
    stacks = {(char*)start, size};
  }
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stacks.start + made_fibers * STACK_BYTES;
  context.uc_stack.ss_size = STACK_BYTES - made_fibers % 16 * 256;  // Staggered over the sets of the cache.
  context.uc_link = nullptr;
  made_fibers++;
  makecontext(&context, fiber_main, 0);
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

void wait(State state) {
  Thread& thread = threads[current_thread];
  if (thread.state == UNSTARTED) thread.fiber = &fibers[taken_fibers++];
  thread.state = state;
  transfer(thread.fiber->resume, scheduler);
}

// Until each of its threads is done or at a barrier.
void run_warp() {
  for (;;) {
    for (turn = 0; turn < lanes;) {
      Thread& thread = take_turn();
      if (thread.state == UNSTARTED) {
        current_fiber = &fibers[taken_fibers];
        if (taken_fibers == made_fibers) make_fiber();
        transfer(scheduler, current_fiber->start);
      } else {
        thread.state = READY;
        transfer(scheduler, thread.fiber->resume);
      }
    }
    Thread* warp = threads + first_lane;
    unsigned waiting = 0, agreeing = 0;
    for (unsigned lane = 0; lane < lanes; lane++) {
      waiting += warp[lane].state == AT_COLLECTIVE;
      agreeing += warp[lane].state == AT_COLLECTIVE && warp[lane].operation == warp[0].operation;
    }
    if (!waiting) return;
    if (agreeing != launch->warp) fail(nullptr, "only part of a warp reaches a shuffle or a matrix instruction");
    warp[0].operation(operands + first_lane);
  }
}

void run_group() {
  unsigned count = launch->threads, warps = (count + launch->warp - 1) / launch->warp;
  for (unsigned number = 0; number < count; number++) threads[number].state = UNSTARTED;
  taken_fibers = 0;
  begin_group();
  for (;; backwards = !backwards, pass_barrier()) {
    for (unsigned warp = 0; warp < warps; warp++) {
      first_lane = (backwards ? warps - 1 - warp : warp) * launch->warp;
      lanes = count - first_lane < launch->warp ? count - first_lane : launch->warp;
      run_warp();
    }
    for (current_thread = 1; current_thread < count; current_thread++) {
      const Thread &first = threads[0], &other = threads[current_thread];
      if (other.state != first.state || (first.state == AT_BARRIER && other.line != first.line))
        fail(nullptr, "it and thread 0 do not reach the same barrier (line %d)",
             first.state == AT_BARRIER ? first.line : other.line);
    }
    if (threads[0].state == DONE) return;
  }
}

struct Shuffle {
  unsigned given, bits, taken;
};

void shuffle(void* const* lanes) {
  for (unsigned lane = 0; lane < launch->warp; lane++) {
    Shuffle& own = *(Shuffle*)lanes[lane];
    if (own.bits >= launch->warp) fail(nullptr, "a shuffle by %u leaves the warp", own.bits);
    own.taken = ((Shuffle*)lanes[lane ^ own.bits])->given;
  }
}

__attribute__((noinline)) void run_groups() {
  static size_t launches;
  launches++;
  begin_launch();
  for (size_t number = 0; number < launch->groups; number++) {
    current_group = launches % 2 ? launch->groups - 1 - number : number;
    backwards = (launches + number) % 2;
    run_group();
  }
}
}  // namespace

unsigned group() { return current_group; }
unsigned thread_number() { return current_thread; }

void barrier(int line) {
  threads[current_thread].line = line;
  wait(AT_BARRIER);
}

void collective(Collective* operation, void* own) {
  threads[current_thread].operation = operation;
  operands[current_thread] = own;
  wait(AT_COLLECTIVE);
}

unsigned shuffle_xor(unsigned x, unsigned bits) {
  Shuffle own{x, bits, 0};
  collective(shuffle, &own);
  return own.taken;
}

void fail(const void* site, const char* format, ...) {
  int written = snprintf(launch->fault, sizeof launch->fault, "group %u, thread %u: ", current_group, current_thread);
  va_list values;
  va_start(values, format);
  vsnprintf(launch->fault + written, sizeof launch->fault - written, format, values);
  va_end(values);
  launch->fault_site = site;
  jump(caller);
}

extern "C" void emulator_run(Launch* given) {
  launch = given;
#ifdef __x86_64__
  const volatile unsigned usual = __builtin_ia32_stmxcsr();
  if (launch->flushes) __builtin_ia32_ldmxcsr(usual | 0x8040);  // Flush to zero, and denormals are zero.
#endif
  if (!__builtin_setjmp(caller)) run_groups();
#ifdef __x86_64__
  __builtin_ia32_ldmxcsr(usual);
#endif
}
}  // namespace emulator
