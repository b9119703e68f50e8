// Implicit solves on grids of one axis, in float64. Only the CPU's back ends provide them.
#pragma once

#include "core/implicit_line.h"
#include "core/measures.h"
#include "kernels.h"

namespace acfast {

// ((τG)⁻¹ + F'' - κΔ) x = force, with zero on Dirichlet walls. If G conserves the mean, x has none, and the
// force is met up to a constant.
struct LineSolve {
  Field<double> x;
  double* unstable;  // takes the number of negative eigenvalues, unless it is null
  Field<const double> force, second_derivative;
  const double* tau;
  Parameter kappa;
};

// A member whose h is zero rests. One whose stages do not converge keeps its state and has NaN measures.
// The first of the extra measures is the number of linear solves.
struct LineStep {
  Measures* measures;
  Field<const double> state, rate;  // the rate only guides the first guess
  Field<double> new_state, new_rate;
  const double *h, *tolerance;  // the latter for the root mean square error of each stage
  Parameter mobility, kappa;
};

struct LineKernels {
  void (*solve)(const Launch&, Dynamics, const LineSolve&);
  void (*step)(const Launch&, Dynamics, const LineStep&, const Sdirk&, const Potential&);
};

// Null in a back end that has none.
extern const LineKernels* const line_kernels;

}  // namespace acfast
