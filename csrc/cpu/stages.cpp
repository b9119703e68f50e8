#include "cpu/stages.h"

#include <limits>

namespace acfast::cpu {

namespace {

constexpr int max_radix = 113;

// The last stage has no twiddles. So odd radices come last, and the largest even one before them.
std::vector<Index> radices(Index n) {
  std::vector<Index> result;
  for (; n % 8 == 0 && n % 32 != 16; n /= 8) result.push_back(8);
  for (; n % 4 == 0; n /= 4) result.push_back(4);
  std::reverse(result.begin(), result.end());
  for (Index p = 2; n > 1; ++p)
    for (p = p > max_radix ? n : p; n % p == 0; n /= p) result.push_back(p);
  return result;
}

template <class Point>
bool fits_in_l1(Index count) {
  return count * sizeof(Point) <= 24 * 1024;
}

template <int Radix, class T, class Get, class Put>
ACFAST_INLINE void butterfly(int radix, const Complex<T>* roots, Get get, Put put) {
  if constexpr (Radix == 2) butterfly2(get, put);
  if constexpr (Radix == 4) butterfly4(get, put);
  if constexpr (Radix == 8) butterfly8<T>(get, put);
  if constexpr (Radix % 2) butterfly_odd<Radix>(Radix == max_radix ? radix : Radix, roots, get, put);
}

// Calls `use` with the radix as a compile-time constant, or with `max_radix` if it is a rare one.
template <class Use>
ACFAST_INLINE void with_radix(int radix, Use use) {
  [&]<int... Radix>(std::integer_sequence<int, Radix...>) ACFAST_LAMBDA {
    (void)(((radix == Radix || Radix == max_radix) && (use(std::integral_constant<int, Radix>{}), true)) ||
           ...);
  }(std::integer_sequence<int, 2, 3, 4, 5, 7, 8, max_radix>{});
}

// One stage on `count` points: decimation in frequency, or its transpose for the inverse.
template <bool Inverse, class Stage, class Point>
void run_stage(const Stage& stage, Point* data, Index count) {
  with_radix(stage.radix, [&](auto Radix) ACFAST_NOINLINE {
    const int radix = Radix == max_radix ? stage.radix : Radix;
    const Index stride = stage.stride;
    const auto *const roots = stage.roots.data(), *const twiddles = stage.twiddles.data();
    const auto one = [&](Point* x, decltype(twiddles) twiddle, bool twiddled) ACFAST_LAMBDA {
      const auto get = [&](int j) ACFAST_LAMBDA {
        const Point z = x[j * stride].template exchanged<Inverse>();
        return Inverse && twiddled && j > 0 ? z * twiddle[j - 1] : z;
      };
      const auto put = [&](int k, Point z) ACFAST_LAMBDA {
        x[k * stride] =
            (!Inverse && twiddled && k > 0 ? z * twiddle[k - 1] : z).template exchanged<Inverse>();
      };
      butterfly<Radix>(radix, roots, get, put);
    };
    for (Point *block = data, *const end = data + count; block != end; block += radix * stride) {
      one(block, nullptr, false);
      for (Index j = 1; j < stride; ++j) one(block + j, twiddles + (j - 1) * (radix - 1), true);
    }
  });
}

// The last stage, a factor for each mode, and that stage's inverse, in one pass.
template <class Stage, class Point, class T>
void filter_stage(const Stage& stage, Point* data, Index count, const Complex<T>* filter) {
  with_radix(stage.radix, [&](auto Radix) ACFAST_NOINLINE {
    const int radix = Radix == max_radix ? stage.radix : Radix;
    const Complex<T>*const roots = stage.roots.data(), *factor = filter;
    for (Point *x = data, *const end = data + count; x != end; x += radix, factor += radix) {
      Point modes[Radix];
      butterfly<Radix>(
          radix, roots, [&](int j) ACFAST_LAMBDA { return x[j]; },
          [&](int k, Point z) ACFAST_LAMBDA { modes[k] = (z * factor[k]).template exchanged<true>(); });
      butterfly<Radix>(
          radix, roots, [&](int k) ACFAST_LAMBDA { return modes[k]; },
          [&](int j, Point z) ACFAST_LAMBDA { x[j] = z.template exchanged<true>(); });
    }
  });
}

}  // namespace

template <class T>
Stages<T>::Stages(Index n) {
  for (Index radix : radices(n)) {
    Stage& stage = stages_.emplace_back(Stage{int(radix), n / radix, {}, {}});
    for (Index k = 1; k <= radix / 2 + 1; ++k)
      for (Index j = 1; j <= radix / 2; ++j) stage.roots.push_back(root_of_unity<T>(j * k % radix, radix));
    for (Index j = 1; j < stage.stride; ++j)
      for (Index k = 1; k < radix; ++k) stage.twiddles.push_back(root_of_unity<T>(j * k, n));
    n /= radix;
  }
}

template <class T>
double Stages<T>::cost(Index n) {
  double cycles = 0;
  for (Index radix : radices(n)) {
    if (radix > max_radix) return std::numeric_limits<double>::infinity();
    cycles += radix <= 8 ? 0.8 + 0.2 * double(radix) : 2.0 + 0.28 * double(radix);
  }
  return cycles;
}

template <class T>
Index Stages<T>::frequency(Index slot) const {
  Index result = 0, place = 1;
  for (const Stage& stage : stages_) {
    result += slot / stage.stride % stage.radix * place;
    place *= stage.radix;
  }
  return result;
}

// Depth first, until a block fits in L1 and can take all its remaining stages there.
template <class T>
template <bool Inverse>
void Stages<T>::run(Point* data, std::size_t first_stage) const {
  if (stages_.empty()) return;
  const Stage& stage = stages_[first_stage];
  const Index count = stage.radix * stage.stride;
  if (!Inverse) run_stage<Inverse>(stage, data, count);
  if (!fits_in_l1<Point>(count))
    for (int k = 0; k < stage.radix && stage.stride > 1; ++k)
      run<Inverse>(data + k * stage.stride, first_stage + 1);
  else
    for (std::size_t s = 1; s < stages_.size() - first_stage; ++s)
      run_stage<Inverse>(stages_[Inverse ? stages_.size() - s : first_stage + s], data, count);
  if (Inverse) run_stage<Inverse>(stage, data, count);
}

template <class T>
void Stages<T>::forward(Point* data) const {
  run<false>(data, 0);
}

template <class T>
void Stages<T>::inverse(Point* data) const {
  run<true>(data, 0);
}

template <class T>
void Stages<T>::convolve(Point* data, const Complex<T>* filter, std::size_t first_stage) const {
  const Stage& stage = stages_[first_stage];
  const Index count = stage.radix * stage.stride;
  const bool split = !fits_in_l1<Point>(count) && stage.stride > 1;
  const std::size_t inner = split ? first_stage + 1 : stages_.size() - 1;
  for (std::size_t s = first_stage; s < inner; ++s) run_stage<false>(stages_[s], data, count);
  for (Index k = 0; split && k < count; k += stage.stride) convolve(data + k, filter + k, inner);
  if (!split) filter_stage(stages_[inner], data, count, filter);
  for (std::size_t s = inner; s-- > first_stage;) run_stage<true>(stages_[s], data, count);
}

template class Stages<float>;
template class Stages<double>;

}  // namespace acfast::cpu
