// The real transform that makes one axis's second difference diagonal: Fourier, cosine or sine.
//
// Two real lines share a complex FFT of their own length, as its real and imaginary parts. `Axis::mode_angle`
// gives the modes in terms of that.
#pragma once

#include <memory>
#include <vector>

#include "core/grid.h"
#include "cpu/fft.h"

namespace acfast::cpu {

template <class T>
class Transform {
  using Point = typename Fft<T>::Point;

 public:
  // The data is a row of this many lanes for each point of the axis, with one line in each lane.
  static constexpr int lanes = 2 * width<T>;

  explicit Transform(const Axis&);

  // From a small cache that belongs to the calling thread.
  static std::shared_ptr<const Transform> along(const Axis&);

  // The row in which `forward` expects each point, and `inverse` leaves it.
  const Index* row_of() const { return row_of_.data(); }

  // The row in which `forward` leaves each mode.
  const Index* row_of_mode() const { return row_of_mode_.data(); }

  // Of minus the second difference, for the mode that `forward` leaves in each row.
  const double* eigenvalues() const { return eigenvalues_.data(); }

  Index scratch_size() const { return fft_.scratch_size() * lanes; }

  // One after the other, these multiply the data by the length of the axis.
  void forward(T* rows, T* scratch) const;
  void inverse(T* rows, T* scratch) const;

 private:
  // Frequencies k and n - k, which hold two real modes of each line between them.
  struct Pair {
    Index first, second;
    T cosine, sine;  // of the first one's angle, over √2
  };

  void negate_odd_points(Point*) const;

  Axis axis_;
  Fft<T> fft_;
  std::vector<Index> row_of_, row_of_mode_;
  std::vector<Pair> pairs_;
  std::vector<double> eigenvalues_;
};

}  // namespace acfast::cpu
