// The transform of one line that is spread over the lanes itself: because it has too few others beside it to
// fill them, or because so many as long would not fit in the cache.
#pragma once

#include <variant>

#include "cpu/chirp.h"
#include "cpu/four_step.h"
#include "cpu/rader.h"

namespace acfast::cpu {

template <class T>
class LoneLine {
  static constexpr int W = width<T>;
  using Point = Complex<Pack<T>>;

 public:
  // For `cached_plan`. Its tables take from 1 number for each point, in four steps, to 9 for a chirp.
  static constexpr Index most_cached_points = 1 << 22;

  // Whether `count` lines of n points are quicker one by one than side by side.
  static bool suits(Index n, Index count, bool contiguous) {
    const bool few = count <= W && n >= std::max<Index>(W * W, 64 * count);
    return few || (contiguous && n > 1 << 18);
  }

  explicit LoneLine(const Axis&);

  Index scratch_size() const;

  // In place, with modes in their natural order. Orthonormal, times the root of the length.
  void transform(T* line, Space to, T* scratch) const;

 private:
  using Method = std::variant<FourStep<T>, Rader<T>, Chirp<T>>;

  static Method choose(const Axis&);
  Index folded_size() const { return axis_.periodic() ? 0 : round_up(axis_.size, 2 * W); }

  Axis axis_;
  Method method_;
};

}  // namespace acfast::cpu
