// The transform of one real line of a prime length n, by Rader's algorithm, where n - 1 suits the four steps.
//
// Hartley's transform is H[k] = Σ x[j] h(jk), with h(r) = cos(2πr / n) - sin(2πr / n). Number the points and
// the modes, apart from 0, by the powers of a generator g. Then H[gᵏ] = x[0] + Σ x[gʲ] h(gʲ⁺ᵏ) is a real
// cyclic correlation of length n - 1. Between walls, a rotation takes each pair of Hartley's modes to the
// axis's.
#pragma once

#include "cpu/four_step.h"

namespace acfast::cpu {

template <class T>
class Rader {
  static constexpr int W = width<T>;

 public:
  using Point = Complex<Pack<T>>;

  // The matrix for n - 1, with the cost of the whole. That is infinite if the method does not apply.
  static MatrixShape choose(Index n);

  Rader(const Axis&, const MatrixShape&);

  Index scratch_size() const { return 2 * line_size() + shorter_.scratch_size(); }

  // The points are in the order and with the signs of `Axis::mode_angle`. Both may work in place.
  void to_modes(const T* points, T* modes, Point* scratch) const;
  void to_points(const T* modes, T* points, Point* scratch) const;

 private:
  Index line_size() const { return divide_up(size_, 2 * W); }

  // It is its own inverse, but for a factor n. `from` and `to` may be the second of the scratch's two lines.
  void hartley(const T* from, T* to, Point* scratch) const;

  Index size_;
  FourStep<T> shorter_;
  std::vector<std::int32_t> powers_, logarithms_;
  std::vector<Point> filter_, rotations_;  // for the lower half of the modes; no rotations if periodic
};

}  // namespace acfast::cpu
