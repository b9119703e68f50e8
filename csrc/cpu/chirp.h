// The transform of one real line of any length, as a convolution (Bluestein's algorithm).
//
// With c[j] = exp(-πi j² / n), frequency k is c[k] times the convolution of x c with the conjugate of c. A
// real line needs only the frequencies up to n / 2, so a cyclic convolution of length 3n / 2 holds them. That
// is folded into a matrix, as in four_step.h. The inverse transform is the adjoint of all this.
#pragma once

#include "cpu/four_step.h"

namespace acfast::cpu {

template <class T>
class Chirp {
  static constexpr int W = width<T>;

 public:
  using Point = Complex<Pack<T>>;

  // The cheapest matrix that is large enough. Both its sides are multiples of W.
  static MatrixShape choose(Index n);

  Chirp(const Axis&, const MatrixShape&);

  Index scratch_size() const { return columns_ / W * block_stride_ + columns_; }

  // The points are in the order and with the signs of `Axis::mode_angle`. Both may work in place.
  void to_modes(const T* points, T* modes, Point* scratch) const;
  void to_points(const T* modes, T* points, Point* scratch) const;

 private:
  // A factor for each of the matrix's first `size` entries, in the order in which `for_each` comes to them.
  struct Factors {
    Index size, rows;
    std::vector<Point> table;
  };

  static Index frequencies_kept(Index n) { return round_up(n / 2 + 1, W); }

  template <class Value>
  Factors tabulate(Index size, Value) const;
  template <class Visit>
  Index for_each(const Factors&, Index block, Visit) const;
  template <bool Adjoint, class Get, class Put>
  void convolve(Point* matrix, Get, Put) const;
  template <bool Adjoint>
  void filter_band(Point* matrix, Index band, Point* lanes) const;

  Index size_, rows_, columns_, block_stride_;
  Stages<T> down_, across_;
  Factors of_points_, of_modes_;          // c, and c √2 exp(-iθ)
  std::vector<Point> twiddles_, filter_;  // for each band of W rows, and each column
};

}  // namespace acfast::cpu
