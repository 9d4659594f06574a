// Device memory, and a check of each access that a kernel makes: its bounds, its alignment, and in shared memory
// whether a barrier separates it from other threads' accesses.
//
// Modules are compiled with -fsanitize=thread only for the calls that it inserts. This file answers them.
#include <cstdlib>
#include <cstring>
#include <map>
#include <vector>

#include "runtime.h"

namespace emulator {
namespace {
constexpr int POISON = 0xff;  // NaN in every floating-point format, and -1.
constexpr size_t ALLOCATION_ALIGNMENT = 256;

// A stamp is the number of barriers passed, plus one, and then a thread.
constexpr uint32_t THREAD_BITS = 11, SEVERAL = (1 << THREAD_BITS) - 1;
struct Stamps {
  uint32_t read, written;
};

struct Region {
  Span span;
  size_t key;
  Stamps* stamps;  // One for each byte, if it is shared.
};

std::map<const char*, Region> allocations;
std::vector<Region> shared;
std::vector<Stamps> shared_stamps;
uint32_t epoch;

// A copy in the background. Its destination holds poison until the thread waits for it.
struct Copy {
  char *to, bytes[16];
  int size;
};
std::vector<Copy> copies[MOST_THREADS];
Region recent[256];  // What an instruction touched last is probably what it touches next.

Region* allocation_holding(const char* p, size_t size) {
  auto after = allocations.upper_bound(p);
  return after != allocations.begin() && (--after)->second.span.holds(p, size) ? &after->second : nullptr;
}

__attribute__((noinline)) Region find(const char* p, size_t size, bool writing, const void* site) {
  for (const Region& region : shared)
    if (region.span.holds(p, size)) return region;
  if (!writing && launch->arguments.holds(p, size)) return {launch->arguments, 0, nullptr};
  const char* access = writing ? "write" : "read";
  Region* region = allocation_holding(p, size);
  if (!region) fail(site, "a %s of %zu bytes at %p is out of bounds", access, size, p);
  if (region->key != launch->key) fail(site, "a %s at %p is of memory that is not resident on this GPU", access, p);
  return *region;
}

inline bool by_another(uint32_t stamp, uint32_t own) { return (stamp ^ own) - 1 < SEVERAL; }

inline __attribute__((always_inline)) void check(const char* p, size_t size, bool writing, const void* site) {
  if (size <= 16 && !(size & (size - 1)) && (uintptr_t)p & (size - 1))
    fail(site, "an access of %zu bytes at %p is misaligned", size, p);
  if (stacks.holds(p, size)) return;
  Region& region = recent[(uintptr_t)site / 4 % 256];
  if (!region.span.holds(p, size)) region = find(p, size, writing, site);
  if (!region.stamps) return;
  uint32_t own = epoch << THREAD_BITS | current_thread;
  for (Stamps *byte = region.stamps + (p - region.span.start), *end = byte + size; byte < end; byte++) {
    if (by_another(byte->written, own))
      fail(site, "a race: it %s shared memory that thread %u wrote, with no barrier between",
           writing ? "writes" : "reads", byte->written & SEVERAL);
    if (writing && by_another(byte->read, own))
      fail(site, "a race: it writes shared memory that another thread read, with no barrier between");
    if (writing) byte->written = own;
    else byte->read = by_another(byte->read, own) ? own | SEVERAL : own;
  }
}

char* shared_at(unsigned address) {
  for (const Region& region : shared)
    if (unsigned offset = address - (unsigned)(uintptr_t)region.span.start; offset < region.span.size)
      return region.span.start + offset;
  fail(nullptr, "%#x is no address in shared memory", address);
}
}  // namespace

unsigned shared_address(const void* p) {
  if (shared_at((uintptr_t)p) != p) fail(nullptr, "%p is not in shared memory", p);
  return (uintptr_t)p;
}

const char* shared_bytes(unsigned address, size_t size) {
  check(shared_at(address), size, false, nullptr);
  return shared_at(address);
}

void start_copy(unsigned to, const void* from, int size, int fewest) {
  if (size < fewest || size > 16 || size & (size - 1)) fail(nullptr, "cp.async cannot copy %d bytes", size);
  if (!allocation_holding((const char*)from, size)) fail(nullptr, "cp.async reads %p, which is not global memory", from);
  Copy copy{shared_at(to), {}, size};
  check((const char*)from, size, false, nullptr);
  check(copy.to, size, true, nullptr);
  memcpy(copy.bytes, from, size);
  memset(copy.to, POISON, size);
  copies[current_thread].push_back(copy);
}

void finish_copies() {
  for (const Copy& copy : copies[current_thread]) {
    check(copy.to, copy.size, true, nullptr);
    memcpy(copy.to, copy.bytes, copy.size);
  }
  copies[current_thread].clear();
}

void begin_launch() {
  memset(recent, 0, sizeof recent);
  size_t total = 0;
  for (size_t k = 0; k < launch->shared_count; k++) total += launch->shared[k].size;
  shared_stamps.resize(total);
  shared.clear();
  for (size_t k = 0, first = 0; k < launch->shared_count; first += launch->shared[k++].size)
    shared.push_back({launch->shared[k], 0, &shared_stamps[first]});
}

void begin_group() {
  for (const Region& region : shared) {
    memset(region.span.start, POISON, region.span.size);
    memset(region.stamps, 0, region.span.size * sizeof(Stamps));
  }
  for (size_t thread = 0; thread < launch->threads; thread++) copies[thread].clear();
  epoch = 1;
}

void pass_barrier() { epoch++; }

extern "C" {
char* emulator_allocate(size_t size, size_t key) {
  void* start;
  if (posix_memalign(&start, ALLOCATION_ALIGNMENT, size)) return nullptr;
  allocations[(char*)start] = {{(char*)start, size}, key, nullptr};
  return (char*)memset(start, POISON, size);
}
void emulator_free(char* start) {
  allocations.erase(start);
  free(start);
}
void emulator_set_key(char* start, size_t key) { allocations.at(start).key = key; }
bool emulator_holds(char* p, size_t size, size_t key) {
  Region* region = allocation_holding(p, size);
  return region && region->key == key;
}

#define SITE __builtin_return_address(0)
#define HOOKS(size)                                            \
  void __tsan_read##size(void* p) { check((char*)p, size, false, SITE); } \
  void __tsan_write##size(void* p) { check((char*)p, size, true, SITE); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_read_range(void* p, size_t size) { check((char*)p, size, false, SITE); }
void __tsan_write_range(void* p, size_t size) { check((char*)p, size, true, SITE); }
void __tsan_init() {}
void __ubsan_handle_out_of_bounds(void*, long index) { fail(SITE, "index %ld is out of bounds", index); }
}
}  // namespace emulator
