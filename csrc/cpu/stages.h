// Complex Fourier transforms of lengths with small factors, one line in each lane, so that no butterfly
// shuffles.
#pragma once

#include <numbers>
#include <vector>

#include "core/butterfly.h"
#include "cpu/pack.h"

namespace acfast::cpu {

// exp(-2πi k / n), for k from 0 to n.
template <class T>
Complex<T> root_of_unity(Index k, Index n) {
  const double angle = -2 * std::numbers::pi * double(2 * k > n ? k - n : k) / double(n);
  return {T(std::cos(angle)), T(std::sin(angle))};
}

// In place and unnormalised. The modes stay in digit-reversed order, which costs a diagonal operator nothing.
template <class T>
class Stages {
 public:
  using Point = Complex<Pack<T>>;

  explicit Stages(Index n);

  // Estimated cycles for a register of data; infinite if n has a large prime factor.
  static double cost(Index n);

  // The frequency of the mode that `forward` leaves at `slot`.
  Index frequency(Index slot) const;

  void forward(Point* data) const;
  void inverse(Point* data) const;

  // `forward`, a factor for each slot, and `inverse`, for a length above 1.
  void convolve(Point* data, const Complex<T>* filter, std::size_t first_stage = 0) const;

 private:
  struct Stage {
    int radix;
    Index stride;  // between the points of a butterfly
    std::vector<Complex<T>> twiddles, roots;
  };

  template <bool Inverse>
  void run(Point* data, std::size_t first_stage) const;

  std::vector<Stage> stages_;
};

}  // namespace acfast::cpu
