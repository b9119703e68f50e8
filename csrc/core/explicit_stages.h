// A Runge-Kutta-Chebyshev step of u_t = f(u) = M (κ Δu - F'(u)), whose stages are stencils.
//
// The stages are held as their differences D from u, so that their round-off scales with the step's change:
//
//     D₁ = first h f(u),    Dⱼ = μ Dⱼ₋₁ + ν Dⱼ₋₂ + w h (f(u + Dⱼ₋₁) - f(u)) + g h f(u).
#pragma once

#include "core/runge_kutta.h"
#include "core/stencil.h"

namespace acfast {

// The vectors of a step: u and f(u) in one pair, their new values in the other, and two differences.
struct Pairs {
  static constexpr int vectors = 6;
  int state;

  ACFAST_INLINE int velocity() const { return state + 1; }
  ACFAST_INLINE int new_state() const { return state ^ 2; }
  ACFAST_INLINE int new_velocity() const { return new_state() + 1; }
};

// One pass. It finds Dⱼ₋₁ as `scale` times the vector `newer`, and may write over `older`.
struct Pass {
  int newer, older, out;
  double scale, mu, nu, w, g, keep;  // `keep` is 1 where the result is to be the new state
};

struct Recurrence {
  static constexpr int max_stages = 64;
  int stages;
  double h, first;
  struct {
    double mu, nu, w, g;
  } row[max_stages + 1];  // from 2 on

  Pass pass(int j, Pairs at) const {
    const auto place = [&](int i) {
      return i < 2 ? at.velocity() : i == stages ? at.new_state() : 4 + i % 2;
    };
    const auto scale = [&](int i) { return i == 0 ? 0 : i == 1 ? first * h : 1; };
    const auto [mu, nu, w, g] = row[j];
    return {place(j - 1),      place(j - 2), place(j), scale(j - 1),       mu * scale(j - 1),
            nu * scale(j - 2), w * h,        g * h,    double(j == stages)};
  }
};

template <class T, int D>
struct PassAtPoint {
  Diffusion<T, D> diffusion;
  T reaction, scale, mu, nu, g, keep;

  // The grid has zero on its walls.
  ACFAST_INLINE PassAtPoint(const Grid& grid, const Pass& p, double mobility, double kappa)
      : diffusion(grid, p.w * mobility * kappa * p.scale),
        reaction(T(p.w * mobility)),
        scale(T(p.scale)),
        mu(T(p.mu)),
        nu(T(p.nu)),
        g(T(p.g)),
        keep(T(p.keep)) {}

  template <class Formula, class V>
  ACFAST_INLINE V operator()(const Formula& F, const Star<V, D>& newer, V older, V u, V velocity) const {
    const V slopes = F.plus_slope(V(0) - F.plus_slope(V(0), u), u + scale * newer.centre);
    return (diffusion.laplacian(newer) + mu * newer.centre + nu * older + g * velocity - reaction * slopes) +
           keep * u;
  }
};

// The sums from which a step's relative error follows. Values count from a member's first, or their squares
// would cancel.
template <class V>
struct Moments {
  V error, change, value;

  // The error is the gap to the trapezoidal rule (Sommeijer, Shampine and Verwer, 1998).
  template <class T>
  ACFAST_INLINE static Moments at(T h, T origin, V u, V velocity, V new_u, V new_velocity) {
    const V change = new_u - u, value = new_u - origin;
    return {(T(0.4) * h) * (velocity + new_velocity) - T(0.8) * change, change, value};
  }
};

// From the sums of error², change, value and value², in that order.
ACFAST_INLINE double relative_error(const double* sums, double origin, double points, double floor) {
  const double root = sqrt(points), mean = origin * root + sums[2] / root;
  return relative_error(sums[0], abs(sums[3] - sums[2] * sums[2] / points), mean - sums[1] / root, mean,
                        floor);
}

}  // namespace acfast
