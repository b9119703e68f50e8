// The real transform that makes one axis's second difference diagonal: Fourier, cosine or sine.
//
// Two real lines share a complex FFT of their own length, as its real and imaginary parts. Between walls,
// taking the even points forwards and then the odd ones backwards makes that FFT a cosine transform
// (Makhoul, 1980), and negating the odd ones makes it a sine transform.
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
    T cosine, sine;  // of the shift by half a cell that walls need
  };

  void negate_odd_points(Point*) const;

  Axis axis_;
  Fft<T> fft_;
  std::vector<Index> row_of_;
  std::vector<Pair> pairs_;
  std::vector<double> eigenvalues_;
};

}  // namespace acfast::cpu
