// Lets g++ compile CUDA C++. The threads are run by host.cpp.

// Only the C header: the C++ one takes longer to compile than most kernels.
#define _GLIBCXX_INCLUDE_NEXT_C_HEADERS
#include <math.h>

#define __device__
#define __global__
#define __shared__  // blocks run one at a time
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __syncthreads() wait_at_barrier(__LINE__)

struct Position {
  unsigned x;
};

extern "C" {
extern Position threadIdx, blockIdx;
void wait_at_barrier(int line);
}

inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
// Threads take turns only at barriers.
inline void atomicOr(unsigned* word, unsigned bits) { *word |= bits; }
