// Consecutive modes of one line in the lanes, each with its partner.
//
// Frequency k of a real line's FFT holds the modes k and n - k. By `Axis::mode_angle`, they are the real part
// and minus the imaginary part of √2 exp(-iθ) X. Mode 0 has no partner, and is left to the caller.
#pragma once

#include "core/complex.h"
#include "cpu/pack.h"

namespace acfast::cpu {

template <class T>
ACFAST_INLINE Complex<Pack<T>> load_mode_pairs(const T* modes, Index n, Index k) {
  const T* const partners = modes + n - k - (width<T> - 1);
  return {Pack<T>::load(modes + k), -reversed(load(partners, width<T> - (k == 0)))};
}

template <class T>
ACFAST_INLINE void store_mode_pairs(T* modes, Index n, Index k, Complex<Pack<T>> pairs) {
  store(modes + n - k - (width<T> - 1), -reversed(pairs.im), width<T> - (k == 0));
  pairs.re.store(modes + k);
}

// A table's entry, whose lane i is `value(i)`.
template <class T, class Value>
Complex<Pack<T>> in_lanes(Value value) {
  Complex<Pack<T>> entry{0, 0};
  for (int lane = 0; lane < width<T>; ++lane) {
    const Complex<double> z = value(lane);
    entry.re[lane] = T(z.re), entry.im[lane] = T(z.im);
  }
  return entry;
}

}  // namespace acfast::cpu
