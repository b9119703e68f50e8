// What the formulas in this folder ask of a number type V: arithmetic, construction from a scalar, and
// `sqrt`, `abs` and `select`. Plain floats qualify, and so does a pack of SIMD lanes.
#pragma once

#include <cmath>
#include <cstdint>

#define ACFAST_LAMBDA __attribute__((always_inline))
#define ACFAST_INLINE inline ACFAST_LAMBDA
#define ACFAST_NOINLINE __attribute__((noinline))
#define ACFAST_UNROLL _Pragma("GCC unroll 16")

namespace acfast {

using Index = std::int64_t;
using std::abs;
using std::sqrt;

template <class V>
ACFAST_INLINE V select(bool condition, V yes, V no) {
  return condition ? yes : no;
}

constexpr Index divide_up(Index n, Index d) { return (n + d - 1) / d; }
constexpr Index round_up(Index n, Index d) { return divide_up(n, d) * d; }

}  // namespace acfast
