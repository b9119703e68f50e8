// What the explicit steppers share.
#pragma once

#include "cpu/pack.h"
#include "step_kernels.h"

namespace acfast::cpu {

// For the formulas in core/, which may skip a case that no lane needs.
template <class Mask>
ACFAST_INLINE bool in_any_lane(const Mask& mask) {
  auto either = mask.part[0];
  for (const auto& part : mask.part) either |= part;
#if defined(__AVX2__) && ACFAST_REGISTER_BYTES == 32
  return _mm256_movemask_ps(__m256(either));
#else
  auto any = either[0];
  for (std::size_t i = 1; i < sizeof(either) / sizeof(any); ++i) any |= either[i];
  return any;
#endif
}

// Of `count` lanes from `first` on.
template <class V>
Extremes<double> over_lanes(const Extremes<V>& extremes, Index first = 0, Index count = V::lanes) {
  Extremes<double> result;
  for (int lane = int(first); lane < first + count; ++lane)
    result.include({extremes.least[lane], extremes.most[lane]});
  return result;
}

// The step of a member that rests.
template <class T>
void rest(Stack<T> vector, int state, Index member, Index points, Measures* measures) {
  for (int i = 0; i < 2; ++i) std::copy_n(vector(state + i, member), points, vector((state ^ 2) + i, member));
  if (measures) measures[member] = {};
}

}  // namespace acfast::cpu
