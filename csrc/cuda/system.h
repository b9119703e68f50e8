// The right-hand side of one member's step in 2D or 3D, in the form that `core/method.h` chooses.
#pragma once

#include "core/method.h"
#include "cuda/stars.h"

namespace acfast::cuda {

template <class T>
struct System {
  Grid grid;
  AnyPotential<T> F;
  Parameter alpha, dt;

  System(const Grid& grid, const ImexEuler& step)
      : grid(grid), F(step.potential), alpha(step.alpha), dt(step.dt) {}

  __device__ bool incremental(Index m) const { return is_incremental(F.form, grid.stiffness(alpha[m])); }

  // A function of (site, star).
  template <int D>
  __device__ auto right_hand_side(Index m) const {
    return [this, change = incremental(m), time = T(dt[m]), diffusion = Diffusion<T, D>(grid, alpha[m])](
               const Site& site, const auto& star) {
      using V = decltype(star.centre);
      V b = (change ? diffusion.laplacian(star) : star.centre) - time * F.derivative(star.centre);
      if (change) return b;
      for_each_wall_term<T>(grid, diffusion, [&](int a, Side side, T term) {
        ACFAST_UNROLL
        for (int i = 0; i < V::length; ++i)
          if (site.at[a] + (a == 0 ? i : 0) == grid.axis[a].edge(side)) b.at[i] += term;
      });
      return b;
    };
  }
};

}  // namespace acfast::cuda
