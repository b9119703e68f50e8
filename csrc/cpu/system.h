// One step of one member in 2D or 3D, as a linear system (I - αΔ) x = b with zero on the walls.
#pragma once

#include <limits>

#include "core/chebyshev.h"
#include "cpu/stars.h"
#include "kernels.h"

namespace acfast::cpu {

struct Method {
  // If so, b = αΔu - dt F'(u) and x is the change of u. The solver's errors then scale with that change, and
  // an equilibrium stays put. Otherwise x is the new u, which is more precise when b would dwarf u.
  bool incremental;
  int sweeps;  // that reach round-off, or zero if sweeps do not apply
};

template <class T>
Method method_for(const Step& step, double stiffness) {
  const bool incremental = step.potential.form != Potential::Form::flat && stiffness <= 32;
  // The change of u is only a fraction of u, and needs fewer digits.
  const double tolerance = (incremental ? 4 : 1) * std::numeric_limits<T>::epsilon();
  return {incremental, step.force_transform ? 0 : Chebyshev::sweeps_needed(stiffness, tolerance)};
}

template <class T>
struct System {
  const Grid& grid;
  const Potential& potential;
  double alpha, dt;
  bool incremental;
  const T* u;
  T* out;

  void right_hand_side(const Box& box, View<T> b) const;

  // Writes the new u on n points from `first`, given x as `solution(i, lanes)`.
  template <class Solution>
  ACFAST_INLINE void finish_row(Point first, Index n, Solution solution) const {
    const T* const from = view(grid, u)[first];
    T* const to = view(grid, out)[first];
    const Index row = grid.axis[0].size;
    const bool add = incremental;
    for_each_pack<T>(n, [&](Index i, auto lanes) ACFAST_LAMBDA {
      const auto x = solution(i, lanes);
      __builtin_prefetch(to + row + i, 1);
      lanes.store(to + i, add ? lanes.load(from + i) + x : x);
    });
  }

  // The same on a box, from an array whose rows may be read past their ends.
  void finish(const Box& box, View<const T> x) const;
};

}  // namespace acfast::cpu
