// What CUDA C++ and HIP have in common.
#include "emulator.h"
#include "maths.h"

#define __device__
#define __global__
#define __launch_bounds__(threads)
#define __shared__ EMULATED_SHARED
#define __syncthreads() emulator::barrier(__LINE__)
#define blockIdx (emulator::Position{emulator::group()})
#define threadIdx (emulator::Position{emulator::thread_number()})
#define __popcll __builtin_popcountll
#define atomicAdd emulator::fetch_add
#define atomicCAS emulator::exchange_if

#define ONE(name) float name##f(float); double name(double);
#define TWO(name) float name##f(float, float); double name(double, double);
#define THREE(name) float name##f(float, float, float); double name(double, double, double);
extern "C" {
EACH_FUNCTION(ONE, TWO, THREE)
}
