// What CUDA C has built in, for a kernel that `driver.cpp` compiles for the processor.
#include <math.h>
#include <string.h>

struct Sides { unsigned x, y, z; };
extern "C" {
Sides blockIdx, blockDim, threadIdx;
void (*__syncthreads)();
}

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(items)

template <class To, class From> static To same_bits(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

#define __uint_as_float same_bits<float, unsigned>
#define __float_as_uint same_bits<unsigned, float>
#define __longlong_as_double same_bits<double, long long>
#define __double_as_longlong same_bits<long long, double>
#define __ffsll __builtin_ffsll
#define atomicMin(at, value) (*(at) = *(at) < (value) ? *(at) : (value))
