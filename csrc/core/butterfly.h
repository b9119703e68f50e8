// Discrete Fourier transforms of a few points, in place, with the kernel exp(-2πi jk / n).
#pragma once

#include "core/complex.h"

namespace acfast {

// Each butterfly reads its point j as `get(j)`, all before it hands over any mode k by `put(k, value)`.

template <class Get, class Put>
ACFAST_INLINE void butterfly2(Get get, Put put) {
  const auto a = get(0), b = get(1);
  put(0, a + b);
  put(1, a - b);
}

template <class Get, class Put>
ACFAST_INLINE void butterfly4(Get get, Put put) {
  const auto a = get(0), c = get(2), even_sum = a + c, even_gap = a - c;
  const auto b = get(1), d = get(3), odd_sum = b + d, odd_gap = b - d;
  put(0, even_sum + odd_sum);
  put(2, even_sum - odd_sum);
  put(1, even_gap.minus_i(odd_gap));
  put(3, even_gap.plus_i(odd_gap));
}

template <class T, class Get, class Put>
ACFAST_INLINE void butterfly8(Get get, Put put) {
  decltype(get(0)) odd[4];
  butterfly4([&](int j) ACFAST_LAMBDA { return get(2 * j + 1); },
             [&](int k, auto z) ACFAST_LAMBDA { odd[k] = z; });
  butterfly4([&](int j) ACFAST_LAMBDA { return get(2 * j); },
             [&](int k, auto even) ACFAST_LAMBDA {
               const auto z = k % 2 ? odd[k].minus_i(odd[k]).scaled(T(0.70710678118654752440)) : odd[k];
               put(k, k < 2 ? even + z : even.minus_i(z));
               put(k + 4, k < 2 ? even - z : even.plus_i(z));
             });
}

// Any odd n up to `Most`. Points j and n - j share their products. With h = n / 2, `root[(k - 1) h + j - 1]`
// is exp(-2πi jk / n) for j up to h and k up to h + 1. Two modes at a time halve the reads of the points.
template <int Most, class T, class Get, class Put>
ACFAST_INLINE void butterfly_odd(int n, const Complex<T>* root, Get get, Put put) {
  const int half = n / 2;
  const auto first = get(0);
  decltype(get(0)) sum[Most / 2], gap[Most / 2], total = first;
  _Pragma("GCC unroll 3") for (int j = 0; j < half; ++j) {
    const auto a = get(j + 1), b = get(n - 1 - j);
    sum[j] = a + b;
    gap[j] = a - b;
    total = total + sum[j];
  }
  put(0, total);
  _Pragma("GCC unroll 2") for (int k = 1; k <= half; k += 2, root += 2 * half) {
    auto cosines = first + sum[0].scaled(root[0].re), sines = gap[0].scaled(root[0].im);
    auto next_cosines = first + sum[0].scaled(root[half].re), next_sines = gap[0].scaled(root[half].im);
    _Pragma("GCC unroll 2") for (int j = 1; j < half; ++j) {
      cosines = cosines + sum[j].scaled(root[j].re), sines = sines + gap[j].scaled(root[j].im);
      next_cosines = next_cosines + sum[j].scaled(root[half + j].re),
      next_sines = next_sines + gap[j].scaled(root[half + j].im);
    }
    put(k, cosines.plus_i(sines));
    put(n - k, cosines.minus_i(sines));
    if (k == half) break;
    put(k + 1, next_cosines.plus_i(next_sines));
    put(n - k - 1, next_cosines.minus_i(next_sines));
  }
}

}  // namespace acfast
