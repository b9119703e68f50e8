// What the formulas in this folder ask of a number type V: arithmetic, construction from a scalar, and
// `sqrt`, `abs`, `atanh` and `select`. Plain floats qualify, and so does a pack of SIMD lanes.
#pragma once

#include <cmath>
#include <cstdint>

#if defined(__CUDACC__)
#define ACFAST_LAMBDA
#define ACFAST_INLINE __host__ __device__ __forceinline__
#elif defined(__SANITIZE_ADDRESS__)  // with a check on each access, forced inlining is very slow to compile
#define ACFAST_LAMBDA
#define ACFAST_INLINE inline
#else
#define ACFAST_LAMBDA __attribute__((always_inline))
#define ACFAST_INLINE inline ACFAST_LAMBDA
#endif
#define ACFAST_NOINLINE __attribute__((noinline))

#if defined(__CUDA_ARCH__)
#define ACFAST_UNROLL _Pragma("unroll")
#elif defined(__CUDACC__) || defined(__SANITIZE_ADDRESS__)
#define ACFAST_UNROLL
#else
#define ACFAST_UNROLL _Pragma("GCC unroll 16")
#endif

namespace acfast {

using Index = std::int64_t;
using std::abs;
using std::atanh;
using std::sqrt;

template <class V>
ACFAST_INLINE V select(bool condition, V yes, V no) {
  return condition ? yes : no;
}

ACFAST_INLINE constexpr Index divide_up(Index n, Index d) { return (n + d - 1) / d; }
ACFAST_INLINE constexpr Index round_up(Index n, Index d) { return divide_up(n, d) * d; }

// 0, n-1, 1, n-2, ... as i counts up; and the i at which that comes to j.
ACFAST_INLINE Index folded(Index i, Index n) { return i % 2 ? n - 1 - i / 2 : i / 2; }
ACFAST_INLINE Index unfolded(Index j, Index n) { return 2 * j < n ? 2 * j : 2 * (n - j) - 1; }

}  // namespace acfast
