// What one point computes from its nearest neighbours.
#pragma once

#include "core/grid.h"

namespace acfast {

// A point and its two neighbours along each of D axes, ghosts included.
template <class V, int D>
struct Star {
  V centre, below[D], above[D];
};

// A constant times the Laplacian, and the gradient energy whose derivative that is.
template <class T, int D>
struct Diffusion {
  T weight[D];

  Diffusion() = default;
  ACFAST_INLINE Diffusion(const Grid& grid, double factor) {
    for (int a = 0; a < D; ++a) weight[a] = T(grid.axis[a].stiffness(factor));
  }

  // factor Δu. Differences come first, because they are exact where u is smooth.
  template <class V>
  ACFAST_INLINE V laplacian(const Star<V, D>& u) const {
    V sum = weight[0] * ((u.above[0] - u.centre) + (u.below[0] - u.centre));
    ACFAST_UNROLL
    for (int a = 1; a < D; ++a) sum = sum + weight[a] * ((u.above[a] - u.centre) + (u.below[a] - u.centre));
    return sum;
  }

  // sum + factor |∇u|² / 2, where each cell answers for the faces above it.
  template <class V>
  ACFAST_INLINE V plus_energy(V sum, const Star<V, D>& u) const {
    ACFAST_UNROLL
    for (int a = 0; a < D; ++a) {
      const V up = u.above[a] - u.centre;
      sum = sum + (T(0.5) * weight[a] * up) * up;
    }
    return sum;
  }

  // Half of a wall's face lies inside the grid. So a cell at a wall adds half the face below it, or gives
  // back half the face above it.
  template <class V>
  ACFAST_INLINE V wall_energy(const Axis& axis, int a, Side side, V u) const {
    const V across = Neighbour<T>(axis, axis.edge(side), side).from(u) - u;
    return T(side == low ? 0.25 : -0.25) * weight[a] * across * across;
  }
};

// The first derivative along one axis: backward, central or forward for a stencil `bias` of -1, 0 or 1.
template <class T>
struct Difference {
  int bias;
  T weight;

  ACFAST_INLINE Difference(const Axis& axis, int bias)
      : bias(bias), weight(T(axis.inverse_spacing * (bias == 0 ? 0.5 : 1))) {}

  template <class V>
  ACFAST_INLINE V operator()(V below, V centre, V above) const {
    return weight * (bias == 0 ? above - below : bias > 0 ? above - centre : centre - below);
  }
};

}  // namespace acfast
