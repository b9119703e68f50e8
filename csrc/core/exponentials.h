// The weights of an exponential Runge-Kutta scheme, which are φ-functions of the step times a mode's rate.
#pragma once

#include "core/number.h"

namespace acfast {

ACFAST_INLINE bool in_any_lane(bool condition) { return condition; }
ACFAST_INLINE constexpr double factorial(int k) {
  double product = 1;
  for (; k > 1; --k) product *= k;
  return product;
}

// φ₁(z) = (eᶻ - 1) / z, φ₂(z) = (φ₁ - 1) / z and φ₃(z) = (φ₂ - ½) / z, for z ≤ 0.
template <class T, class V>
struct Phi {
  V first, second, third;

  // The formulas cancel for |z| < 1, and a series takes over. Each lane's result depends on its own z alone.
  ACFAST_INLINE static Phi at(const V& z) {
    const auto small = abs(z) < V(1);
    if (!in_any_lane(small)) return by_formulas(z);
    const Phi near = by_series(z);
    if (!in_any_lane(V(largest_below_one) < abs(z))) return near;
    const Phi far = by_formulas(z);
    return {select(small, near.first, far.first), select(small, near.second, far.second),
            select(small, near.third, far.third)};
  }

  // From those at z to those at 2z. No term is negative, so nothing cancels.
  ACFAST_INLINE Phi doubled(const V& z) const {
    const V both = T(2) + z * first;  // eᶻ + 1
    return {T(0.5) * (both * first), T(0.25) * (both * second + first),
            T(0.125) * (both * third + (T(0.5) * first + second))};
  }

 private:
  static constexpr bool single = sizeof(T) == sizeof(float);
  static constexpr T largest_below_one = T(single ? 1 - 0x1p-24 : 1 - 0x1p-53);

  // 1 / K! + z / (K + 1)! + ..., up to the term with Last!. Its even and odd terms are summed side by side.
  template <int K, int Last>
  ACFAST_INLINE static V series(const V& z) {
    const V square = z * z;
    return every_other_term<K, Last>(square) + z * every_other_term<K + 1, Last>(square);
  }

  template <int K, int Last>
  ACFAST_INLINE static V every_other_term(const V& square) {
    constexpr T coefficient = T(1 / factorial(K));
    if constexpr (K + 2 > Last)
      return V(coefficient);
    else
      return coefficient + square * every_other_term<K + 2, Last>(square);
  }

  ACFAST_INLINE static Phi by_series(const V& z) {
    const V third = series<3, single ? 11 : 19>(z), second = T(0.5) + z * third;
    return {T(1) + z * second, second, third};
  }

  // m = eˣ - 1 starts from its series at a small share x of z, and doubling x takes m to m (m + 2). Below
  // `lowest`, eᶻ is lost in the round-off of 1.
  ACFAST_INLINE static Phi by_formulas(const V& z) {
    constexpr int doublings = single ? 4 : 5;
    const V lowest(T(single ? -17 : -37)), x = T(1.0 / (1 << doublings)) * select(z < lowest, lowest, z);
    V m = x * series<1, single ? 6 : 11>(x);
    ACFAST_UNROLL
    for (int i = 0; i < doublings; ++i) m = m * (m + T(2));
    const V inverse = V(1) / z, first = m * inverse, second = (first - T(1)) * inverse;
    return {first, second, (second - T(0.5)) * inverse};
  }
};

constexpr int exponential_weight_count = 7;

// For a mode with u_t = -rate (stiffness u + N), and `step` = -h rate, let z = step stiffness. The weights
// are eᶻ - 1, step φ₁ and step φ₂ at z / 2, and then the same and step φ₃ at z. Calls `put(number, weight)`.
template <class T, class V, class Put>
ACFAST_INLINE void exponential_weights(const V& step, const V& stiffness, Put put) {
  const V z = step * stiffness, half_z = T(0.5) * z;
  const Phi<T, V> half = Phi<T, V>::at(half_z);
  put(0, half_z * half.first), put(1, step * half.first), put(2, step * half.second);
  const Phi<T, V> whole = half.doubled(half_z);
  put(3, z * whole.first), put(4, step * whole.first), put(5, step * whole.second);
  put(6, step * whole.third);
}

}  // namespace acfast
