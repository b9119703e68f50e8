// One step in 2D or 3D is a linear system (I - αΔ) x = b with zero on the walls. This chooses its form.
#pragma once

#include <limits>

#include "core/potential.h"
#include "core/semi_iteration.h"

namespace acfast {

// If so, b = αΔu - dt F'(u) and x is the change of u. The solver's errors then scale with that change, and an
// equilibrium stays put. Otherwise x is the new u, which is more precise when b would dwarf u.
ACFAST_INLINE bool is_incremental(Potential::Form form, double stiffness) {
  return form != Potential::Form::flat && stiffness <= 32;
}

// In the second form, the walls' values move to the right-hand side. Calls `add(axis, side, term)` with what
// each wall adds to b in the cells that touch it. `diffusion` is αΔ, for one member or for one in each lane.
template <class T, class V, int D, class Add>
ACFAST_INLINE void for_each_wall_term(const Grid& grid, const Diffusion<V, D>& diffusion, Add add) {
  ACFAST_UNROLL
  for (int a = 0; a < D; ++a) {
    ACFAST_UNROLL
    for (int side = low; side <= high; ++side)
      if (const T offset = T(grid.axis[a].offset(Side(side))); offset != 0)
        add(a, Side(side), diffusion.weight[a] * offset);
  }
}

// The sweeps that solve it to round-off, or zero if sweeps do not apply.
template <class T>
int sweeps_to_round_off(Potential::Form form, double stiffness) {
  // The change of u is only a fraction of u, and needs fewer digits.
  const double units = is_incremental(form, stiffness) ? 4 : 1;
  return SemiIteration::sweeps_needed(stiffness, units * std::numeric_limits<T>::epsilon());
}

}  // namespace acfast
