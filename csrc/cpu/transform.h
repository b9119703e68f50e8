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
 public:
  // It also serves as a pair of real numbers, one for each of its two lines.
  using Point = typename Fft<T>::Point;

  // Frequencies k and n - k, which hold the modes k and n - k of each line between them.
  struct Pair {
    Index first, second;  // their rows
    T cosine, sine;       // of the first one's angle, over √2

    ACFAST_INLINE void to_modes(Point& p, Point& q) const {
      const Point real = p + q, imaginary{p.im - q.im, q.re - p.re};
      p = real.scaled(cosine) + imaginary.scaled(sine), q = real.scaled(sine) - imaginary.scaled(cosine);
    }
    ACFAST_INLINE void to_frequencies(Point& p, Point& q) const {
      const Point real = p.scaled(cosine) + q.scaled(sine), imaginary = p.scaled(sine) - q.scaled(cosine);
      p = real.plus_i(imaginary), q = real.minus_i(imaginary);
    }
  };

  // The data is a row of this many lanes for each point of the axis, with one line in each lane.
  static constexpr int lanes = 2 * width<T>;

  explicit Transform(const Axis&);

  // From a small cache that belongs to the calling thread.
  static std::shared_ptr<const Transform> along(const Axis&);

  // The row in which `forward` expects each point, and `inverse` leaves it.
  const Index* row_of() const { return row_of_.data(); }

  // For each k up to n / 2. A frequency that is its own partner is its mode already, and stays as it is.
  const Pair* pairs() const { return pairs_.data(); }

  // Of minus the second difference, for the mode that `forward` leaves in each row.
  const double* eigenvalues() const { return eigenvalues_.data(); }

  Index scratch_size() const { return fft_.scratch_size() * lanes; }

  // One after the other, these multiply the data by the length of the axis.
  void forward(T* rows, T* scratch) const;
  void inverse(T* rows, T* scratch) const;

  // The same without the pairs, for a caller who converts those on their way from or to memory.
  void to_frequencies(T* rows, T* scratch) const;
  void from_frequencies(T* rows, T* scratch) const;

 private:
  void negate_odd_points(Point*) const;

  Axis axis_;
  Fft<T> fft_;
  std::vector<Index> row_of_;
  std::vector<Pair> pairs_;
  std::vector<double> eigenvalues_;
};

}  // namespace acfast::cpu
