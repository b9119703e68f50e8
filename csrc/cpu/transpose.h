// Between lines that lie along memory, and rows that hold one point of each line in their lanes.
//
// A register is put together from 16-byte chunks of different lines as it is loaded. What is left to do
// is a small transpose within each chunk, which every instruction set does cheaply.
#pragma once

#include "core/complex.h"
#include "cpu/pack.h"

namespace acfast::cpu {

template <class T>
constexpr int chunk = 16 / sizeof(T);

namespace detail {

// Interleaves runs of `Run` lanes from the lower or upper halves of each chunk.
template <class T, int Run, int Upper>
ACFAST_INLINE Register<T> interleave(Register<T> a, Register<T> b) {
  constexpr auto pick = [](int i) {
    const int within = i % chunk<T>, run = within / Run;
    return i - within + Upper * chunk<T> / 2 + run / 2 * Run + within % Run + run % 2 * width<T>;
  };
  return shuffle<pick>(a, b);
}

template <class T>
ACFAST_INLINE void transpose_chunks(Register<T> (&r)[chunk<T>]) {
  const auto a = interleave<T, 1, 0>(r[0], r[1]), b = interleave<T, 1, 1>(r[0], r[1]);
  if constexpr (chunk<T> == 2) {
    r[0] = a, r[1] = b;
  } else {
    const auto c = interleave<T, 1, 0>(r[2], r[3]), d = interleave<T, 1, 1>(r[2], r[3]);
    r[0] = interleave<T, 2, 0>(a, c), r[1] = interleave<T, 2, 1>(a, c);
    r[2] = interleave<T, 2, 0>(b, d), r[3] = interleave<T, 2, 1>(b, d);
  }
}

// Chunk c of the register comes from, or goes to, `line[c * chunk] + i`.
template <class T>
ACFAST_INLINE Register<T> load_chunks(const T* const* line, Index i) {
  const auto at = [&](int c) ACFAST_LAMBDA { return reinterpret_cast<const float*>(line[c * chunk<T>] + i); };
#if defined(__AVX512F__)
  const __m512 lower = _mm512_castps256_ps512(_mm256_loadu2_m128(at(1), at(0)));
  return Register<T>(_mm512_insertf32x8(lower, _mm256_loadu2_m128(at(3), at(2)), 1));
#elif defined(__AVX2__) && ACFAST_REGISTER_BYTES == 32
  return Register<T>(_mm256_loadu2_m128(at(1), at(0)));
#else
  Register<T> r;
  for (int c = 0; c < register_bytes / 16; ++c) std::memcpy(reinterpret_cast<char*>(&r) + 16 * c, at(c), 16);
  return r;
#endif
}

template <class T>
ACFAST_INLINE void store_chunks(T* const* line, Index i, Register<T> r) {
  const auto at = [&](int c) ACFAST_LAMBDA { return reinterpret_cast<float*>(line[c * chunk<T>] + i); };
#if defined(__AVX512F__)
  _mm256_storeu2_m128(at(1), at(0), _mm512_extractf32x8_ps(__m512(r), 0));
  _mm256_storeu2_m128(at(3), at(2), _mm512_extractf32x8_ps(__m512(r), 1));
#elif defined(__AVX2__) && ACFAST_REGISTER_BYTES == 32
  _mm256_storeu2_m128(at(1), at(0), __m256(r));
#else
  for (int c = 0; c < register_bytes / 16; ++c) std::memcpy(at(c), reinterpret_cast<char*>(&r) + 16 * c, 16);
#endif
}

// Calls `move(pointers, lane, i)` for each register of lanes and each `Run` of points; the last may overlap.
template <class T, int Lanes, int Run, class Line, class Move>
ACFAST_INLINE void for_each_block(Line line, Index n, Move move) {
  for (int lane = 0; lane < Lanes; lane += width<T>) {
    decltype(line(0)) pointers[width<T>];
    ACFAST_UNROLL
    for (int k = 0; k < width<T>; ++k) pointers[k] = line(lane + k);
    for (Index i = 0; i < n - Run; i += Run) move(pointers, lane, i);
    move(pointers, lane, n - Run);
  }
}

}  // namespace detail

// The even lanes of x in its first register, and the odd ones in its second. Whole chunks move first.
template <class T>
ACFAST_INLINE Pack<T, 2 * width<T>> unzip(Pack<T, 2 * width<T>> x) {
  constexpr int C = chunk<T>;
  constexpr auto even_chunks = [](int i) { return i / C * 2 * C + i % C; };
  constexpr auto odd_chunks = [](int i) { return i / C * 2 * C + C + i % C; };
  constexpr auto even = [](int i) { return i - i % C + 2 * i % C + 2 * (i % C) / C * width<T>; };
  constexpr auto odd = [](int i) { return i - i % C + 2 * i % C + 2 * (i % C) / C * width<T> + 1; };
  const auto a = shuffle<even_chunks>(x.part[0], x.part[1]), b = shuffle<odd_chunks>(x.part[0], x.part[1]);
  return x.build([&](int p) ACFAST_LAMBDA { return p == 0 ? shuffle<even>(a, b) : shuffle<odd>(a, b); });
}

// The lanes of `even` and `odd` in turn, as many as V has.
template <class V, class T>
ACFAST_INLINE V zip(Pack<T> even, Pack<T> odd) {
  constexpr int C = chunk<T>, W = width<T>;
  constexpr auto first = [](int i) { return i / C / 2 * C + i / C % 2 * W + i % C; };
  constexpr auto second = [](int i) { return (W + i) / C / 2 * C + (W + i) / C % 2 * W + i % C; };
  const auto a = detail::interleave<T, 1, 0>(even.part[0], odd.part[0]);
  const auto b = detail::interleave<T, 1, 1>(even.part[0], odd.part[0]);
  return V::build([&](int p) ACFAST_LAMBDA { return p == 0 ? shuffle<first>(a, b) : shuffle<second>(a, b); });
}

// One chunk of points, from i on, of a register's worth of lines. Point i + k goes to `put(k, register)`.
template <class T, class Put>
ACFAST_INLINE void load_block(const T* const* lines, Index i, Put put) {
  Register<T> r[chunk<T>];
  ACFAST_UNROLL
  for (int k = 0; k < chunk<T>; ++k) r[k] = detail::load_chunks(lines + k, i);
  detail::transpose_chunks<T>(r);
  ACFAST_UNROLL
  for (int k = 0; k < chunk<T>; ++k) put(k, r[k]);
}

template <class T, class Get>
ACFAST_INLINE void store_block(T* const* lines, Index i, Get get) {
  Register<T> r[chunk<T>];
  ACFAST_UNROLL
  for (int k = 0; k < chunk<T>; ++k) r[k] = get(k);
  detail::transpose_chunks<T>(r);
  ACFAST_UNROLL
  for (int k = 0; k < chunk<T>; ++k) detail::store_chunks(lines + k, i, r[k]);
}

// Two chunks of points. Where that fills a register, it takes half the stores, which are what limits this.
template <class T, class Get>
ACFAST_INLINE void store_two_blocks(T* const* lines, Index i, Get get) {
  constexpr int C = chunk<T>;
  if constexpr (width<T> != 2 * C) {
    store_block(lines, i, get);
    store_block(lines, i + C, [&](int k) ACFAST_LAMBDA { return get(C + k); });
  } else {
    constexpr auto lower = [](int lane) { return lane / C * 2 * C + lane % C; };
    constexpr auto upper = [](int lane) { return lane / C * 2 * C + lane % C + C; };
    using Stored = typename Registers<T, width<T>>::Unaligned;
    Register<T> a[C], b[C];
    ACFAST_UNROLL
    for (int k = 0; k < C; ++k) a[k] = get(k), b[k] = get(C + k);
    detail::transpose_chunks<T>(a), detail::transpose_chunks<T>(b);
    ACFAST_UNROLL
    for (int k = 0; k < C; ++k) {
      *reinterpret_cast<Stored*>(lines[k] + i) = shuffle<lower>(a[k], b[k]);
      *reinterpret_cast<Stored*>(lines[C + k] + i) = shuffle<upper>(a[k], b[k]);
    }
  }
}

// A block of complex points, whose imaginary parts lie a register after their real ones.
template <class T>
ACFAST_INLINE void load_points(T* const* lines, Index i, Complex<Pack<T>>* x) {
  load_block(lines, i, [&](int k, Register<T> r) ACFAST_LAMBDA { x[k].re.part[0] = r; });
  load_block(lines, i + width<T>, [&](int k, Register<T> r) ACFAST_LAMBDA { x[k].im.part[0] = r; });
}

template <class T>
ACFAST_INLINE void store_points(T* const* lines, Index i, const Complex<Pack<T>>* x) {
  store_block(lines, i, [&](int k) ACFAST_LAMBDA { return x[k].re.part[0]; });
  store_block(lines, i + width<T>, [&](int k) ACFAST_LAMBDA { return x[k].im.part[0]; });
}

// row(i)[lane] = line(lane)[i], for n points of `Lanes` lines.
template <class T, int Lanes, class Line, class Row>
ACFAST_INLINE void gather(Line line, Index n, Row row) {
  if (n < chunk<T>) {
    for (int lane = 0; lane < Lanes; ++lane)
      for (Index i = 0; i < n; ++i) row(i)[lane] = line(lane)[i];
    return;
  }
  detail::for_each_block<T, Lanes, chunk<T>>(line, n,
                                             [&](const T* const* lines, int lane, Index i) ACFAST_LAMBDA {
                                               load_block(lines, i, [&](int k, Register<T> r) ACFAST_LAMBDA {
                                                 *reinterpret_cast<Register<T>*>(row(i + k) + lane) = r;
                                               });
                                             });
}

// line(lane)[i] = row(i)[lane].
template <class T, int Lanes, class Line, class Row>
ACFAST_INLINE void scatter(Line line, Index n, Row row) {
  if (n < 2 * chunk<T>) {
    for (int lane = 0; lane < Lanes; ++lane)
      for (Index i = 0; i < n; ++i) line(lane)[i] = row(i)[lane];
    return;
  }
  detail::for_each_block<T, Lanes, 2 * chunk<T>>(
      line, n, [&](T* const* lines, int lane, Index i) ACFAST_LAMBDA {
        store_two_blocks(lines, i, [&](int k) ACFAST_LAMBDA {
          return *reinterpret_cast<const Register<T>*>(row(i + k) + lane);
        });
      });
}

// Line number `lane` of `count` that lie `stride` apart. Spare lanes repeat the last line.
template <class T>
ACFAST_INLINE auto lines_at(T* first, Index stride, Index count) {
  return [=](int lane) ACFAST_LAMBDA { return first + std::min<Index>(lane, count - 1) * stride; };
}

template <class T>
ACFAST_INLINE auto rows_at(T* first, Index stride) {
  return [=](Index i) ACFAST_LAMBDA { return first + i * stride; };
}

}  // namespace acfast::cpu
