// The right-hand side of one member's step in 2D or 3D, in the form that `core/method.h` chooses.
#pragma once

#include "core/method.h"
#include "cuda/stars.h"

namespace acfast::cuda {

template <class T>
struct System {
  Grid grid;
  Formula<T> F;
  Parameter alpha, dt;

  System(const Grid& grid, const Step& step)
      : grid(grid), F(step.potential), alpha(step.alpha), dt(step.dt) {}

  __device__ bool incremental(Index m) const { return is_incremental(F.form, grid.stiffness(alpha[m])); }

  // A function of (site, star).
  template <int D>
  __device__ auto right_hand_side(Index m) const {
    return [this, change = incremental(m), time = T(dt[m]), diffusion = Diffusion<T, D>(grid, alpha[m])](
               const Site& site, const auto& star) {
      using V = decltype(star.centre);
      V b = (change ? diffusion.laplacian(star) : star.centre) - time * F.slope(star.centre);
      if (change) return b;
      ACFAST_UNROLL
      for (int i = 0; i < V::length; ++i) {
        ACFAST_UNROLL
        for (int a = 0; a < D; ++a) {
          const Axis& axis = grid.axis[a];
          const Index at = site.at[a] + (a == 0 ? i : 0);
          if (at == axis.edge(low)) b.at[i] += diffusion.weight[a] * T(axis.offset(low));
          if (at == axis.edge(high)) b.at[i] += diffusion.weight[a] * T(axis.offset(high));
        }
      }
      return b;
    };
  }
};

}  // namespace acfast::cuda
