// What a back end provides for the explicit time steppers. Each member takes a step of its own length.
//
// One whose step is zero rests: its old pair of vectors is copied to its new pair, and its measures are zero.
// Step lengths, their coefficients and `Measures` are in the host's memory, whatever holds the fields.
#pragma once

#include <span>

#include "core/exponentials.h"
#include "core/runge_kutta.h"
#include "core/runge_kutta_chebyshev.h"
#include "kernels.h"

namespace acfast {

// One for each member, or one for all if `stride` is zero.
struct StepLengths {
  const double* values;
  Index stride;

  ACFAST_INLINE double operator[](Index member) const { return values[member * stride]; }
};

// What the numbers in a `Program` refer to.
template <class T>
struct Operands {
  Stack<T> vector, weight;
  Stack<const T> forcing;  // added to each stage's N, if there is any
  Folding folding;         // of the weights
};

// With `rates`, a kernel makes the exponential weights itself, and may use `Operands::weight` as their cache.
template <class T>
struct WeightCache {
  Stack<const T> rates;  // each mode's rate and stiffness, which on a periodic axis are alike for k and n - k
  double* made_for;      // the step of the weights in the cache, laid out like the step lengths

  bool lacks(StepLengths h, Index member) const {
    return rates.data && h[member] > 0 &&
           !(abs(made_for[member * h.stride] - h[member]) <= 1e-13 * h[member]);
  }
  void note(StepLengths h, Index member) const { made_for[member * h.stride] = h[member]; }
};

// u_t = -M (F'(u) - κ Δu), or -Δ₀ of that if it is `conserved`.
struct GradientFlow {
  Parameter mobility, kappa;
  Potential potential;
  bool conserved;
};

// `measures` is null if none are wanted.
template <class T>
struct StepKernels {
  // If each stage evaluates N and keeps no points, the vectors of inner stages, from 4 on, are scratch.
  static void runge_kutta(const Launch&, const Program&, const Operands<T>&, const WeightCache<T>&,
                          StepLengths, const Potential&, Measures*);

  // The grid stands only for the number of modes.
  static void exponentials(const Launch&, Stack<const T> rates, Stack<T> weights, StepLengths);

  static void chebyshev_step(const Launch&, std::span<const ChebyshevStep>, Stack<T> vector, ChebyshevVectors,
                             const GradientFlow&, Measures*);
};

}  // namespace acfast
