// The transform of one real line whose length has two factors, by Bailey's four steps.
//
// The points fill a matrix, row by row. An FFT runs down each column, a twiddle follows, and an FFT along row
// k₁ leaves the frequencies k₁ + rows k₂. Each FFT has its neighbours in the other lanes, and is short enough
// for the cache. The columns are real, so two share a complex FFT, and the upper half of the rows is enough.
#pragma once

#include <limits>

#include "cpu/transform.h"

namespace acfast::cpu {

// A way to fold a line into a matrix, and the estimated cycles of a transform that does so.
struct MatrixShape {
  Index rows = 0, columns = 0;
  double cost = std::numeric_limits<double>::infinity();

  bool operator<(const MatrixShape& other) const { return cost < other.cost; }
};

// The cycles for a register of lines, at `each` for a point while they fit in the first cache.
template <class T>
double pass_cost(Index length, double each) {
  const double kilobytes = double(length * sizeof(Complex<Pack<T>>)) / 1024;
  return 30 + double(length) * (each + std::max(0.0, std::log2(kilobytes / 16)));
}

template <class T>
class FourStep {
  static constexpr int W = width<T>;

 public:
  using Point = Complex<Pack<T>>;

  // The cheapest. Its cost is infinite unless both factors of n can fill a register.
  static MatrixShape choose(Index n);

  FourStep(const Axis&, const MatrixShape&);

  Index scratch_size() const {
    return blocks_ * block_stride_ + columns_ + std::max(down_.scratch_size(), across_.scratch_size());
  }

  // The points are in the order and with the signs of `Axis::mode_angle`. Both may work in place.
  void to_modes(const T* points, T* modes, Point* scratch) const;
  void to_points(const T* modes, T* points, Point* scratch) const;

 private:
  // A block is W columns in the real parts and W more in the imaginary ones, and a band is W rows. The last
  // of each steps back, if it has to, over those before it.
  Index first_column(Index block, int part) const { return std::min((2 * block + part) * W, columns_ - W); }
  Index first_row(Index band) const { return std::min(band * W, rows_ - W); }

  template <bool ToBand>
  void transpose(Point* matrix, Index band, Point* lanes) const;

  Index rows_, columns_, blocks_, bands_, block_stride_;
  Fft<T> down_, across_;
  std::vector<Index> slot_of_row_, slot_of_column_;  // where `down_` leaves each, and `across_` expects each
  std::vector<Point> twiddles_;                      // for each band and column
  std::vector<Complex<T>> phases_;                   // for each slot of `across_`
};

}  // namespace acfast::cpu
