// A line that has too few others beside it to fill a `Bundle`, and so is spread over the lanes itself.
//
// With W lanes and n = W m points, lane l takes the points l, l + W, l + 2W and so on. An FFT of length m
// runs down the lanes. After a twiddle, FFTs of length W run across them, and leave the frequencies k, k + m,
// k + 2m and so on (Bailey's four steps). The imaginary parts start as zero.
#pragma once

#include "cpu/bundle.h"

namespace acfast::cpu {

// It is used like a `Bundle` of one line.
template <class T>
class LoneLine {
  static constexpr int W = width<T>;
  using Point = Complex<Pack<T>>;

 public:
  using V = Pack<T>;

  struct Plan {
    explicit Plan(const Axis&);

    Axis axis;
    Index rows;
    Fft<T> down;
    Stages<T> across;
    std::vector<Index> row_of;  // each frequency of `down`
    Index first_mode[W];        // of each result of `across`
    std::vector<T> twiddle[2];  // the parts of exp(-2πi lk / n), at l m + k
    std::vector<T> phase[2];    // the parts of √2 exp(iθ), for each mode
  };

  static bool suits(Index points, Index members) {
    return points % W == 0 && points >= W * W && members <= W;
  }

  explicit LoneLine(const Plan&);

  void load(const LineSet<T>& line, Space);
  void store(const LineSet<T>& line, Space);
  void transform(Space to);

  // Between `load` and `store` in the space of modes, `function` has to be a scaling.
  template <class Function>
  ACFAST_INLINE void map(Function function) {
    for (Point *x = rows_, *const end = x + plan_.rows; x != end; ++x)
      *x = {function(x->re), space_ == Space::modes ? function(x->im) : x->im};
  }

  template <class Function>
  ACFAST_INLINE void map(const LineSet<T>& other, Function function) {
    const T* const points = in_order(other.first);
    for (Index i = 0; i < plan_.rows; ++i)
      rows_[i].re = function(rows_[i].re, V::load(points + plan_.down.points[i] * W));
  }

 private:
  // The points in the order of the FFT, which between walls is not their own.
  const T* in_order(const T* points);
  void negate_odd_points();

  template <bool Load>
  void move_modes(T* modes);

  const Plan& plan_;
  Buffer<Point> storage_;
  Buffer<T> reordered_;
  Point* rows_;
  Space space_ = Space::points;
};

}  // namespace acfast::cpu
