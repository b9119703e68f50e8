// What a back end provides for the explicit time steppers.
#pragma once

#include "core/explicit_stages.h"
#include "core/runge_kutta.h"
#include "kernels.h"

namespace acfast {

// What the numbers in a `Program` refer to.
template <class T>
struct Vectors {
  Stack<T> vector;
  Stack<const T> weight;
  Stack<const T> forcing;  // added to each stage's slope, if there is any
  double* errors;          // takes each member's `relative_error`
  double floor;
  Folding folding = {};  // of the weights
};

template <class T>
struct StepKernels {
  static void runge_kutta(const Launch&, const Program&, const Vectors<T>&, const Potential&);

  // The weights for a step h, from the rate and κ k² of each mode. Members are packed.
  static void exponentials(const Launch&, Stack<const T> rates, Stack<T> out, double h, Exponentials);

  // A Runge-Kutta-Chebyshev step, which uses no weights or forcing.
  static void explicit_stages(const Launch&, const Recurrence&, Pairs, const Vectors<T>&, Parameter mobility,
                              Parameter kappa, const Potential&);
};

}  // namespace acfast
