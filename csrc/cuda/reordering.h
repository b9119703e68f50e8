// Between walls, the points are reordered so that an FFT of their own length holds their cosine or sine
// transform.
#pragma once

#include "cuda/runtime.h"

namespace acfast::cuda {

// Where the FFT has the point whose coordinates are `at`, moved `along` the first axis, and with what sign.
template <int D>
__device__ Image reordered(const Grid& grid, const Index (&at)[3], int along = 0) {
  Image result{0, 1};
  ACFAST_UNROLL
  for (int a = D - 1; a >= 0; --a) {
    const Axis& axis = grid.axis[a];
    const Index i = at[a] + (a == 0 ? along : 0);
    result.index = result.index * axis.size + (axis.periodic() ? i : folded(i, axis.size));
    if (i % 2) result.sign *= axis.sign();
  }
  return result;
}

// sin(πx)
template <class T>
__device__ T sine(T x) {
  if constexpr (sizeof(T) == sizeof(float))
    return sinpif(x);
  else
    return sinpi(x);
}

}  // namespace acfast::cuda
