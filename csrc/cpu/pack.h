// SIMD lanes as a number type, at the width of the instruction set that this build targets.
#pragma once

#include <algorithm>
#include <cstring>
#include <limits>
#include <numbers>
#include <type_traits>
#include <utility>

#if defined(__SSE2__)
#include <immintrin.h>
#endif

#include "core/number.h"

namespace acfast::cpu {

constexpr int register_bytes = ACFAST_REGISTER_BYTES;

template <class T>
constexpr int width = register_bytes / sizeof(T);

template <class T, int N>
struct Registers {
  typedef T Aligned __attribute__((vector_size(N * sizeof(T))));
  typedef T Unaligned __attribute__((vector_size(N * sizeof(T)), aligned(sizeof(T))));
};

template <class T, int N = width<T>>
using Register = typename Registers<T, N>::Aligned;

// Doubling or halving 1 - u a few times brings it so near to 1 + u that their own argument is within ±0.2.
// Each doubling adds ln 2 / 2. This stays out of line, to leave the registers to the loops that do not call
// it.
template <class T>
ACFAST_NOINLINE Register<T> inverse_tanh(Register<T> u) {
  using R = Register<T>;
  using Bits = decltype(u < u);
  using Limits = std::numeric_limits<T>;
  constexpr int fraction = Limits::digits - 1;
  const R above = 1 + u, below = 1 - u, lift = R{} + T(1.5) / Limits::epsilon();
  const Bits inside = (above > 0) & (below > 0), half = (Bits{} + 1) << (fraction - 1);
  const Bits doublings = ((Bits(above) & inside) - (Bits(below) & inside) + half) >> fraction;
  const R near = R((Bits(below) & inside) + doublings * (half + half));
  const R s = doublings == 0 ? u : (above - near) / (above + near), square = s * s;
  R series{};
  ACFAST_UNROLL
  for (int k = fraction > 23 ? 21 : 9; k > 1; k -= 2) series = (series + T(1) / T(k)) * square;
  const R count = R(Bits(lift) + doublings) - lift;  // an integer's bits, read as the last digits of a float
  const R outside = above * below == 0 ? u * Limits::infinity() : R{} + Limits::quiet_NaN();
  return inside ? count * (std::numbers::ln2_v<T> / 2) + (s + s * series) : outside;
}

// N lanes of T. More than one register's worth gives a recurrence independent chains to overlap.
template <class T, int N = width<T>>
struct Pack {
  static constexpr int lanes = N, W = width<T>, parts = N / W;
  using R = Register<T>;

  struct Mask {
    decltype(R{} < R{}) part[parts];
  };

  R part[parts];

  template <class Result = Pack, class Part>
  ACFAST_INLINE static Result build(Part make) {
    return [&]<int... P>(std::integer_sequence<int, P...>) ACFAST_LAMBDA {
      Result result;
      ((result.part[P] = make(P)), ...);
      return result;
    }(std::make_integer_sequence<int, parts>{});
  }

  Pack() = default;
  // Left to itself, GCC copies a struct of registers through the stack, in halves.
  ACFAST_INLINE Pack(const Pack& other) { *this = other; }
  ACFAST_INLINE Pack& operator=(const Pack& other) {
    ACFAST_UNROLL
    for (int p = 0; p < parts; ++p) part[p] = other.part[p];
    return *this;
  }
  ACFAST_INLINE Pack(T x) : Pack(build([x](int) ACFAST_LAMBDA { return x - R{}; })) {}

  // Loads and stores convert, if memory holds the other precision.
  template <class U>
  ACFAST_INLINE static Pack load(const U* from) {
    using Stored = typename Registers<U, W>::Unaligned;
    return build([from](int p) ACFAST_LAMBDA {
      const Register<U, W> stored = *reinterpret_cast<const Stored*>(from + p * W);
#if defined(__AVX2__) && ACFAST_REGISTER_BYTES == 32
      if constexpr (sizeof(U) < sizeof(T))
        return R(_mm256_cvtps_pd(stored));  // GCC would convert it in halves
#endif
      return __builtin_convertvector(stored, R);
    });
  }
  template <class U>
  ACFAST_INLINE void store(U* to) const {
    using Stored = typename Registers<U, W>::Unaligned;
    ACFAST_UNROLL
    for (int p = 0; p < parts; ++p)
      *reinterpret_cast<Stored*>(to + p * W) = __builtin_convertvector(part[p], Register<U, W>);
  }

  template <class U>
  ACFAST_INLINE Pack<U, N> to() const {
    if constexpr (std::is_same_v<T, U>) {
      return *this;
    } else {
      alignas(register_bytes) float narrow[N];
      store(narrow);
      return Pack<U, N>::load(narrow);
    }
  }

  // Lane i holds i.
  ACFAST_INLINE static Pack index() {
    return []<int... I>(std::integer_sequence<int, I...>) ACFAST_LAMBDA {
      return build([](int p) ACFAST_LAMBDA { return R{T(I)...} + T(p * W); });
    }(std::make_integer_sequence<int, W>{});
  }
  ACFAST_INLINE static Mask first(Index count) { return index() < Pack(T(count)); }

  ACFAST_INLINE T operator[](int lane) const { return reinterpret_cast<const T*>(part)[lane]; }
  ACFAST_INLINE T& operator[](int lane) { return reinterpret_cast<T*>(part)[lane]; }

#define ACFAST_LANEWISE(Result, signature, expression)                     \
  friend ACFAST_INLINE Result signature {                                  \
    return build<Result>([&](int p) ACFAST_LAMBDA { return expression; }); \
  }
  ACFAST_LANEWISE(Pack, operator+(const Pack & a, const Pack & b), a.part[p] + b.part[p])
  ACFAST_LANEWISE(Pack, operator-(const Pack & a, const Pack & b), a.part[p] - b.part[p])
  ACFAST_LANEWISE(Pack, operator*(const Pack & a, const Pack & b), a.part[p] * b.part[p])
  ACFAST_LANEWISE(Pack, operator/(const Pack & a, const Pack & b), a.part[p] / b.part[p])
  ACFAST_LANEWISE(Mask, operator<(const Pack & a, const Pack & b), a.part[p] < b.part[p])
  ACFAST_LANEWISE(Pack, select(const Mask& m, const Pack& a, const Pack& b),
                  m.part[p] ? a.part[p] : b.part[p])
  ACFAST_LANEWISE(Pack, operator-(const Pack & a), -a.part[p])
  ACFAST_LANEWISE(Pack, abs(const Pack& a), without_sign(a.part[p]))
  ACFAST_LANEWISE(Pack, sqrt(const Pack& a), root(a.part[p]))
  ACFAST_LANEWISE(Pack, atanh(const Pack& a), inverse_tanh<T>(a.part[p]))
#undef ACFAST_LANEWISE

 private:
  ACFAST_INLINE static R without_sign(R x) {
    using Bits = decltype(x < x);
    return R(Bits(x) & ~Bits(-R{}));
  }
  ACFAST_INLINE static R root(R x) {
    for (int i = 0; i < W; ++i) x[i] = std::sqrt(x[i]);
    return x;
  }
};

// Lane i of the result is lane `Pick(i)` of a and b laid end to end.
template <auto Pick, class R>
ACFAST_INLINE R shuffle(R a, R b) {
  return [&]<int... I>(std::integer_sequence<int, I...>) ACFAST_LAMBDA {
#if defined(__clang__)
    return __builtin_shufflevector(a, b, Pick(I)...);
#else
    return __builtin_shuffle(a, b, decltype(a < b){Pick(I)...});
#endif
  }(std::make_integer_sequence<int, sizeof(R) / sizeof(a[0])>{});
}

template <class T>
ACFAST_INLINE Pack<T> reversed(Pack<T> x) {
  constexpr auto pick = [](int i) { return width<T> - 1 - i; };
  x.part[0] = shuffle<pick>(x.part[0], x.part[0]);
  return x;
}

// Every lane of the first register moved up by one, with `first` coming in below.
template <class T, int N>
ACFAST_INLINE Pack<T, N> shift_up(Pack<T, N> x, T first) {
  constexpr auto pick = [](int i) { return i > 0 ? i - 1 : 0; };
  x.part[0] = shuffle<pick>(x.part[0], x.part[0]);
  return select(x.first(1), first, x);
}

// Its first `count` lanes moved down by one, with `last` coming in above.
template <class T, int N>
ACFAST_INLINE Pack<T, N> shift_down(Pack<T, N> x, T last, int count) {
  constexpr auto pick = [](int i) { return std::min(i + 1, width<T> - 1); };
  x.part[0] = shuffle<pick>(x.part[0], x.part[0]);
  return select(x.first(count - 1), x, last);
}

// The first `count` lanes of one register, touching no memory beyond them. The other lanes load as zero.
template <class T>
ACFAST_INLINE Pack<T> load(const T* from, int count) {
  if (count == width<T>) [[likely]]
    return Pack<T>::load(from);
  Pack<T> x(0);
#if defined(__AVX512F__)
  x.part[0] = Register<T>(_mm512_maskz_loadu_epi32((1u << (count * sizeof(T) / 4)) - 1, from));
#elif defined(__AVX2__) && ACFAST_REGISTER_BYTES == 32
  const auto mask = __m256i(Pack<T>::first(count).part[0]);
  x.part[0] = Register<T>(_mm256_maskload_ps(reinterpret_cast<const float*>(from), mask));
#else
  ACFAST_UNROLL
  for (int i = 0; i < width<T> - 1; ++i)
    if (i < count) x.part[0][i] = from[i];
#endif
  return x;
}

template <class T>
ACFAST_INLINE void store(T* to, Pack<T> x, int count) {
  if (count == width<T>) [[likely]]
    return x.store(to);
#if defined(__AVX512F__)
  _mm512_mask_storeu_epi32(to, (1u << (count * sizeof(T) / 4)) - 1, __m512i(x.part[0]));
#else
  ACFAST_UNROLL
  for (int i = 0; i < width<T> - 1; ++i)  // AVX2's masked store is slower than this on AMD
    if (i < count) to[i] = x.part[0][i];
#endif
}

// The lanes of a pack that hold points, of which the first `repeated` were already visited.
template <class T, int N = width<T>>
struct Lanes {
  using V = Pack<T, N>;
  int count = N, repeated = 0;

  ACFAST_INLINE V load(const T* from) const {
    if constexpr (N == width<T>)
      return cpu::load(from, count);
    else
      return V::load(from);
  }
  ACFAST_INLINE void store(T* to, V x) const {
    if constexpr (N == width<T>)
      cpu::store(to, x, count);
    else
      x.store(to);
  }
  // For a result that was computed from what it overwrites.
  ACFAST_INLINE void store_new(T* to, V x) const {
    store(to, repeated > 0 ? select(V::first(repeated), load(to), x) : x);
  }
  ACFAST_INLINE V only_new(V x) const {
    if (count < N) x = select(V::first(count), x, T(0));
    return repeated > 0 ? select(V::first(repeated), T(0), x) : x;
  }
};

// Two registers at a time keep the processor busier than one.
template <class T>
using DoubleLanes = Lanes<T, 2 * width<T>>;

// Calls `visit(i, lanes)` for each pack's worth of n points.
template <class T, class Visit>
ACFAST_INLINE void for_each_pack(Index n, Visit visit) {
  constexpr int W = width<T>;
  Index i = 0;
  for (; i + 2 * W <= n; i += 2 * W) visit(i, DoubleLanes<T>{});
  for (; i < n; i += W) visit(i, Lanes<T>{int(std::min<Index>(W, n - i))});
}

// Sums in float64, in which no square of a float32 is too small.
template <class V>
ACFAST_INLINE void add_lanes(Register<double>& sum, const V& x) {
  const auto wide = x.template to<double>();
  Register<double> part = wide.part[0];
  ACFAST_UNROLL
  for (int p = 1; p < wide.parts; ++p) part += wide.part[p];
  sum += part;
}

template <class V>
ACFAST_INLINE void add_squares(Register<double>& sum, const V& x) {
  const auto wide = x.template to<double>();
  add_lanes(sum, wide * wide);
}

ACFAST_INLINE double total(Register<double> sum) {
  double result = 0;
  ACFAST_UNROLL
  for (int i = 0; i < width<double>; i += 2) result += sum[i] + sum[i + 1];
  return result;
}

// A long sum that does not stall: short runs are added plainly, and the runs by Kahan's method.
template <class T>
class Sum {
 public:
  template <int N>
  ACFAST_INLINE void add(Pack<T, N> x, Lanes<T, N> lanes) {
    x = lanes.only_new(x);
    run_.part[0] += N == width<T> ? x.part[0] : x.part[0] + x.part[x.parts - 1];
    if (++length_ < 16) return;
    const Pack<T> total = total_ + run_;
    run_ = run_ - (total - total_);  // what the addition dropped starts the next run
    total_ = total;
    length_ = 0;
  }
  ACFAST_INLINE double total() const {
    Register<double> sum{};
    add_lanes(sum, total_.template to<double>() + run_.template to<double>());
    return cpu::total(sum);
  }

 private:
  Pack<T> total_ = 0, run_ = 0;
  int length_ = 0;
};

}  // namespace acfast::cpu
