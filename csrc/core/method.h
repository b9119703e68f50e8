// One step in 2D or 3D is a linear system (I - αΔ) x = b with zero on the walls. This chooses its form.
#pragma once

#include <limits>

#include "core/chebyshev.h"
#include "core/potential.h"

namespace acfast {

// If so, b = αΔu - dt F'(u) and x is the change of u. The solver's errors then scale with that change, and an
// equilibrium stays put. Otherwise x is the new u, which is more precise when b would dwarf u.
ACFAST_INLINE bool is_incremental(Potential::Form form, double stiffness) {
  return form != Potential::Form::flat && stiffness <= 32;
}

// The sweeps that solve it to round-off, or zero if sweeps do not apply.
template <class T>
int sweeps_to_round_off(Potential::Form form, double stiffness) {
  // The change of u is only a fraction of u, and needs fewer digits.
  const double units = is_incremental(form, stiffness) ? 4 : 1;
  return Chebyshev::sweeps_needed(stiffness, units * std::numeric_limits<T>::epsilon());
}

}  // namespace acfast
