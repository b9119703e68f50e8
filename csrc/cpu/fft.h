// Complex Fourier transforms of any length. One with a large prime factor becomes a cyclic convolution.
#pragma once

#include "cpu/stages.h"

namespace acfast::cpu {

// Whether n is an odd prime.
bool is_prime(Index n);

// 1, g, g², ... modulo the prime n, for a g that reaches every residue but 0.
std::vector<Index> generator_powers(Index n);

// In place and unnormalised, with points and modes in whatever order suits the method.
template <class T>
class Fft {
 public:
  using Point = Complex<Pack<T>>;

  explicit Fft(Index n);

  // Estimated cycles for a register of data.
  static double cost(Index n) { return choose(n).cost; }

  // Points of scratch that a transform needs.
  Index scratch_size() const { return plan_.method == Method::bluestein ? 2 * plan_.length : 0; }

  // Which point `forward` expects at each slot, and the frequency of the mode that it leaves there.
  std::vector<Index> points, frequencies;

  void forward(Point* data, Point* scratch) const;
  void inverse(Point* data, Point* scratch) const;

 private:
  enum class Method { stages, rader, bluestein };

  struct Plan {
    Method method;
    Index length;  // of the stages
    double cost;
  };

  static Plan choose(Index n);
  void prepare_rader(Index n);
  void prepare_bluestein(Index n);
  void append_filter(const std::vector<Complex<double>>& kernel, double scale);

  template <bool Inverse>
  void rader(Point* data) const;
  template <bool Inverse>
  void bluestein(Point* data, Point* scratch) const;

  Plan plan_;
  Stages<T> stages_;
  std::vector<Complex<T>> chirp_, twisted_chirp_, untwisted_chirp_, filter_;
};

}  // namespace acfast::cpu
