// Matrix instructions. Each layout says, for an element of a lane's fragment, where in the matrix it belongs.
//
// NVIDIA's are from the PTX ISA, "Matrix Fragments for mma.m16n8k8", "for mma.m16n8k16 with floating point type"
// and "for mma.m16n8k32". AMD's are the inverses of the formulas in its Matrix Instruction Calculator, for CDNA 3 and RDNA 3.
#include <cmath>
#include <cstring>

#include "runtime.h"

namespace emulator {
float from_bfloat(unsigned short bits) { return __builtin_bit_cast(float, (uint32_t)bits << 16); }

float from_half(unsigned short bits) {
  int exponent = bits >> 10 & 31, mantissa = bits & 1023;
  float size = exponent == 31  ? (mantissa ? NAN : INFINITY)
               : exponent == 0 ? mantissa * 0x1p-24f
                               : (1024 + mantissa) * 0x1p-25f * (1u << exponent);
  return bits >> 15 ? -size : size;
}

namespace {
struct At {
  int row, column;
};

struct Mma16 {
  static constexpr int LANES = 32, DEPTH = 16, A = 8, B = 4, SUMS = 4;
  static At a(int lane, int i) {
    return {(lane >> 2) + (i < 2 || (4 <= i && i < 6) ? 0 : 8), lane % 4 * 2 + (i & 1) + (i < 4 ? 0 : 8)};
  }
  static At b(int lane, int i) { return {lane % 4 * 2 + (i & 1) + (i < 2 ? 0 : 8), lane >> 2}; }
  static At sum(int lane, int i) { return {(lane >> 2) + (i < 2 ? 0 : 8), lane % 4 * 2 + (i & 1)}; }
};

struct Mma8 : Mma16 {
  static constexpr int DEPTH = 8, A = 4, B = 2;
  static At a(int lane, int i) { return {(lane >> 2) + (i == 0 || i == 2 ? 0 : 8), lane % 4 + (i < 2 ? 0 : 4)}; }
  static At b(int lane, int i) { return {lane % 4 + (i == 0 ? 0 : 4), lane >> 2}; }
};

struct Mma32 : Mma16 {
  static constexpr int DEPTH = 32, A = 16, B = 8;
  static At a(int lane, int i) {
    return {(lane >> 2) + (i < 4 || (8 <= i && i < 12) ? 0 : 8), lane % 4 * 4 + (i & 3) + (i < 8 ? 0 : 16)};
  }
  static At b(int lane, int i) { return {lane % 4 * 4 + (i & 3) + (i < 4 ? 0 : 16), lane >> 2}; }
};

// A[i][k] is in lane 16 * (k / 4) + i, B[k][j] in lane 16 * (k / 4) + j, and D[i][j] in lane 16 * (i / 4) + j.
struct Mfma {
  static constexpr int LANES = 64, DEPTH = 16, A = 4, B = 4, SUMS = 4;
  static At a(int lane, int i) { return {lane & 15, (lane >> 4) * 4 + i}; }
  static At b(int lane, int i) { return {(lane >> 4) * 4 + i, lane & 15}; }
  static At sum(int lane, int i) { return b(lane, i); }
};

// A[i][k] is in lanes i and i + 16, and B[k][j] in lanes j and j + 16. D[i][j] is in register i / 2 of lane
// 16 * i % 32 + j.
struct Wmma {
  static constexpr int LANES = 32, DEPTH = 16, A = 16, B = 16, SUMS = 8;
  static At a(int lane, int i) { return {lane & 15, i}; }
  static At b(int lane, int i) { return {i, lane & 15}; }
  static At sum(int lane, int i) { return {i << 1 | lane >> 4, lane & 15}; }
};

struct Simdgroup {
  static constexpr int LANES = 32, DEPTH = 8, A = 2, B = 2, SUMS = 2;
  static At a(int lane, int i) { return {lane / 4, lane % 4 * 2 + i}; }
  static At b(int lane, int i) { return a(lane, i); }
  static At sum(int lane, int i) { return a(lane, i); }
};

float half_at(const void* p, int i) { return from_half(((const uint16_t*)p)[i]); }
float bfloat_at(const void* p, int i) { return from_bfloat(((const uint16_t*)p)[i]); }
float tf32_at(const void* p, int i) { return __builtin_bit_cast(float, ((const uint32_t*)p)[i] & ~0x1fffu); }
float float_at(const void* p, int i) { return ((const float*)p)[i]; }
unsigned byte_at(const void* p, int i) { return ((const int8_t*)p)[i]; }  // Unsigned, so that sums wrap.

template <class Layout, auto element> void multiply(void* const* lanes) {
  typedef decltype(element(nullptr, 0)) Number;
  if (launch->warp != Layout::LANES) fail(nullptr, "the matrix instruction needs a warp of %d", Layout::LANES);
  Number a[16][32], b[32][16];
  for (int lane = 0; lane < Layout::LANES; lane++) {
    const Fragments& held = *(Fragments*)lanes[lane];
    for (int i = 0; i < Layout::A; i++) a[Layout::a(lane, i).row][Layout::a(lane, i).column] = element(held.a, i);
    for (int i = 0; i < Layout::B; i++) b[Layout::b(lane, i).row][Layout::b(lane, i).column] = element(held.b, i);
  }
  for (int lane = 0; lane < Layout::LANES; lane++)
    for (int i = 0; i < Layout::SUMS; i++) {
      auto [row, column] = Layout::sum(lane, i);
      Number& sum = ((Number*)((Fragments*)lanes[lane])->sums)[i];
      for (int k = 0; k < Layout::DEPTH; k++) sum += a[row][k] * b[k][column];
    }
}

void require_equal_halves(void* const* lanes) {
  for (int lane = 0; lane < 16; lane++) {
    const Fragments &low = *(Fragments*)lanes[lane], &high = *(Fragments*)lanes[lane + 16];
    if (memcmp(low.a, high.a, 2 * Wmma::A) || memcmp(low.b, high.b, 2 * Wmma::B))
      fail(nullptr, "WMMA needs the same operands in both halves of the wave");
  }
}

// For ldmatrix. Lanes 8 m to 8 m + 7 give the rows of matrix m, and lane l gets two elements of row l / 4 of each.
struct Rows {
  const uint16_t* row;
  unsigned* registers;
  int count;
  bool transposes;
};

void hand_out(void* const* lanes) {
  for (int lane = 0; lane < 32; lane++) {
    const Rows& own = *(Rows*)lanes[lane];
    for (int m = 0; m < own.count; m++) {
      auto at = [&](int row, int column) -> unsigned {
        return ((Rows*)lanes[8 * m + (own.transposes ? column : row)])->row[own.transposes ? row : column];
      };
      own.registers[m] = at(lane / 4, lane % 4 * 2) | at(lane / 4, lane % 4 * 2 + 1) << 16;
    }
  }
}
}  // namespace

void load_matrices(unsigned* registers, int count, unsigned row, bool transposes) {
  Rows own{(const uint16_t*)shared_bytes(row, 16), registers, count, transposes};
  collective(hand_out, &own);
}

void mma_s8(void* const* lanes) { multiply<Mma32, byte_at>(lanes); }
void mma_f16(void* const* lanes) { multiply<Mma16, half_at>(lanes); }
void mma_bf16(void* const* lanes) { multiply<Mma16, bfloat_at>(lanes); }
void mma_tf32(void* const* lanes) { multiply<Mma8, tf32_at>(lanes); }
void mfma_f16(void* const* lanes) { multiply<Mfma, half_at>(lanes); }
void mfma_bf16(void* const* lanes) { multiply<Mfma, bfloat_at>(lanes); }
void wmma_f16(void* const* lanes) { require_equal_halves(lanes), multiply<Wmma, half_at>(lanes); }
void wmma_bf16(void* const* lanes) { require_equal_halves(lanes), multiply<Wmma, bfloat_at>(lanes); }
void simdgroup_product(void* const* lanes) { multiply<Simdgroup, float_at>(lanes); }
}  // namespace emulator
