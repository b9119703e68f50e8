// The resolvent as a polynomial in the neighbour sum, for small stiffness: the semi-iterative method that
// accelerates Jacobi's by Chebyshev polynomials.
//
// Write I - αΔ = d (I - J), where d = 1 + 2Σr and J adds up each point's neighbours with weights r / d.
// The eigenvalues of J lie within ±σ, σ = 2Σr / d. The polynomial p of degree k with
//
//     1 - (1 - x) p(x) = T(x / σ) / T(1 / σ),    T the Chebyshev polynomial of degree k + 1,
//
// therefore inverts I - J with a relative error of at most 1 / T(1 / σ) in every mode. Horner's rule
// applies it in k sweeps: x ← cⱼ b + J x.
//
// Colour the points like a chessboard, and J reads only the other colour. So each sweep need update only
// one colour, in turn. After the last, the equation itself, x = b / d + J x, gives the other colour.
#pragma once

#include <utility>

#include "core/stencil.h"

namespace acfast {

struct SemiIteration {
  static constexpr int max_sweeps = 32;
  // Beyond this Σr the terms of Horner's rule outgrow their sum, and round-off grows with the degree.
  static constexpr double max_stiffness = 1.2;

  int sweeps = 0;
  double coefficient[max_sweeps + 1] = {};  // of p / d, from x⁰ up
  double weight[3] = {};                    // of J
  double diagonal = 1;

  // The fewest sweeps that meet `tolerance`, and at least one; zero if the method does not apply.
  static int sweeps_needed(double stiffness, double tolerance) {
    if (stiffness > max_stiffness) return 0;
    const double sigma = 2 * stiffness / (1 + 2 * stiffness);
    const double degree = std::ceil(std::acosh(1 / tolerance) / std::acosh(1 / sigma));
    return degree > max_sweeps + 1 ? 0 : degree < 2 ? 1 : int(degree) - 1;
  }

  SemiIteration() = default;
  SemiIteration(const Grid& grid, double alpha, int sweeps) : sweeps(sweeps) {
    diagonal = 1 + 2 * grid.stiffness(alpha);
    const double sigma = 2 * grid.stiffness(alpha) / diagonal;
    for (int a = 0; a < grid.ndim; ++a) weight[a] = grid.axis[a].stiffness(alpha) / diagonal;

    // σⁿ Tₙ(x / σ), which stays finite as σ vanishes, by its three-term recurrence.
    double older[max_sweeps + 2] = {1}, newer[max_sweeps + 2] = {0, 1};
    for (int n = 2; n <= sweeps + 1; ++n) {
      for (int j = 0; j <= n; ++j) older[j] = (j > 0 ? 2 * newer[j - 1] : 0) - sigma * sigma * older[j];
      std::swap(older, newer);
    }
    // Dividing by 1 - x leaves the tail sums of those coefficients, over their whole sum.
    double tail = 0;
    for (int j = sweeps; j >= 0; --j) coefficient[j] = tail += newer[j + 1];
    for (int j = 0; j <= sweeps; ++j) coefficient[j] /= (tail + newer[0]) * diagonal;
  }
};

// Sweep number `n`, counted from 0. The first takes b itself for x, and so carries the leading coefficient.
// Number `sweeps` is the equation itself.
template <class T, int D>
struct Sweep {
  T coefficient, weight[D];

  Sweep() = default;
  ACFAST_INLINE Sweep(const SemiIteration& p, int n)
      : coefficient(T(n < p.sweeps ? p.coefficient[p.sweeps - 1 - n] : 1 / p.diagonal)) {
    for (int a = 0; a < D; ++a) weight[a] = T(p.weight[a] * (n == 0 ? p.coefficient[p.sweeps] : 1));
  }

  template <class V>
  ACFAST_INLINE V operator()(V b, const Star<V, D>& x) const {
    V sum = weight[0] * (x.below[0] + x.above[0]);
    ACFAST_UNROLL
    for (int a = 1; a < D; ++a) sum = sum + weight[a] * (x.below[a] + x.above[a]);
    return sum + coefficient * b;
  }
};

}  // namespace acfast
