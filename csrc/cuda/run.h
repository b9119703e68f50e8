// Consecutive points of a row as one number, so that a thread reads and writes 16 bytes at a time.
#pragma once

#include "core/potential.h"

namespace acfast::cuda {

template <class T, int N>
struct alignas(N * sizeof(T)) Run {
  static constexpr int length = N;
  T at[N];

  Run() = default;
  ACFAST_INLINE Run(T x) {
    ACFAST_UNROLL
    for (int i = 0; i < N; ++i) at[i] = x;
  }

  ACFAST_INLINE static Run load(const T* from) { return *reinterpret_cast<const Run*>(from); }
  ACFAST_INLINE void store(T* to) const { *reinterpret_cast<Run*>(to) = *this; }

  ACFAST_INLINE T sum() const {
    T total = at[0];
    ACFAST_UNROLL
    for (int i = 1; i < N; ++i) total += at[i];
    return total;
  }

#define ACFAST_POINTWISE(op)                                  \
  friend ACFAST_INLINE Run operator op(Run a, Run b) {        \
    ACFAST_UNROLL                                             \
    for (int i = 0; i < N; ++i) a.at[i] = a.at[i] op b.at[i]; \
    return a;                                                 \
  }
  ACFAST_POINTWISE(+)
  ACFAST_POINTWISE(-)
  ACFAST_POINTWISE(*)
  ACFAST_POINTWISE(/)
#undef ACFAST_POINTWISE

  friend ACFAST_INLINE Run atanh(Run a) {
    ACFAST_UNROLL
    for (int i = 0; i < N; ++i) a.at[i] = std::atanh(a.at[i]);
    return a;
  }
  friend ACFAST_INLINE Run mixing(Run a) {
    ACFAST_UNROLL
    for (int i = 0; i < N; ++i) a.at[i] = acfast::mixing(a.at[i]);
    return a;
  }
};

}  // namespace acfast::cuda
