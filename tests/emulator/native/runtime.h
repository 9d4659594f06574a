// What the runtime's parts know of each other, and of the launch in progress.
#pragma once
#include <cstddef>
#include <cstdint>

#include "emulator.h"

namespace emulator {
constexpr unsigned MOST_THREADS = 1024;
constexpr size_t STACK_BYTES = (1 << 20) + 4096;

struct Span {
  char* start;
  size_t size;
  bool holds(const char* p, size_t bytes) const { return bytes <= size && (uintptr_t)(p - start) <= size - bytes; }
};

// As machine.py fills it in.
struct Launch {
  void (*kernel)(const void* arguments);
  Span arguments;
  Span* shared;
  size_t shared_count, groups, threads, warp;
  size_t key;  // The kernel may touch only the allocations that have this key.
  size_t flushes;  // Whether subnormal floats count as zero.
  const void* fault_site;
  char fault[256];
};

#pragma GCC visibility push(hidden)
extern Launch* launch;
extern Span stacks;
extern unsigned current_thread;

// Ends the launch. `site` is an address in the kernel's code, or null.
[[noreturn]] void fail(const void* site, const char* format, ...) __attribute__((format(printf, 2, 3)));

// The bytes at a 32-bit address in shared memory, once it is checked that this thread may read them.
const char* shared_bytes(unsigned address, size_t size);

void begin_launch();
void begin_group();
void pass_barrier();
#pragma GCC visibility pop
}  // namespace emulator
