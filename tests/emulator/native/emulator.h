// What the runtime offers to kernels. Every module includes it, so it includes nothing and stays short.
#pragma once

// A gap keeps an overrun out of the next array. AddressSanitizer makes its own, but not after one so aligned.
#ifdef __SANITIZE_ADDRESS__
#define EMULATED_SHARED static
#else
#define EMULATED_SHARED static __attribute__((aligned(256)))
#endif

namespace emulator {
typedef void Collective(void* const* lanes);  // Takes the operands of each lane of a warp.

unsigned group();
unsigned thread_number();
void barrier(int line);
void collective(Collective* operation, void* operands);
unsigned shuffle_xor(unsigned x, unsigned bits);

// NVIDIA's 32-bit addresses in shared memory, and the instructions that take them.
unsigned shared_address(const void* p);
void start_copy(unsigned to, const void* from, int size, int fewest);
void finish_copies();
void load_matrices(unsigned* registers, int count, unsigned row, bool transposes);

// A lane's registers for a matrix instruction. The sums are replaced.
struct Fragments {
  const void *a, *b;
  void* sums;
};
Collective mma_f16, mma_bf16, mma_tf32, mma_s8, mfma_f16, mfma_bf16, wmma_f16, wmma_bf16, simdgroup_product;
float from_half(unsigned short bits);
float from_bfloat(unsigned short bits);

// Threads take turns only at barriers and collectives, so anything else is atomic.
template <class T> T fetch_add(T* p, T x) {
  T old = *p;
  *p = old + x;
  return old;
}
template <class T> T exchange_if(T* p, T expected, T x) {
  T old = *p;
  if (old == expected) *p = x;
  return old;
}
struct Position {
  unsigned x;
};
}  // namespace emulator
