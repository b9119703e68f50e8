// A Runge-Kutta-Chebyshev step of u_t = f(u), whose stages are stencils (Sommeijer, Shampine and Verwer,
// 1998). With the chemical potential p(u) = F'(u) - κ Δu, the rate is
//
//     f = -M p  (Allen-Cahn),    or    f = M Δ₀ p  (Cahn-Hilliard, where Δ₀ lets nothing through a wall).
//
// The stages are held as their differences D from u, so that their round-off scales with the step's change:
//
//     D₁ = first h f(u),    Dⱼ = μ Dⱼ₋₁ + ν Dⱼ₋₂ + w h (f(u + Dⱼ₋₁) - f(u)) + g h f(u).
//
// The values on Dirichlet walls drop out of that difference of rates.
#pragma once

#include <cstring>
#include <limits>

#include "core/measures.h"
#include "core/potential.h"
#include "core/stencil.h"

namespace acfast {

// The vectors of a step: u and f(u) in one pair, their new values in the other, and two differences.
struct ChebyshevVectors {
  static constexpr int count = 6, first_scratch = 4;
  int state;

  ACFAST_INLINE int rate() const { return state + 1; }
  ACFAST_INLINE int new_state() const { return state ^ 2; }
  ACFAST_INLINE int new_rate() const { return new_state() + 1; }

  // The vector that holds Dⱼ. For D₀ and D₁, which are multiples of f(u), that is the rate.
  ACFAST_INLINE int difference(int j) const { return j < 2 ? rate() : first_scratch + j % 2; }

  // For Cahn-Hilliard, these two take a stage's change of p, and at the end p of the new state.
  ACFAST_INLINE int p_change() const { return new_rate(); }
  ACFAST_INLINE int new_p() const { return first_scratch; }
};

// Stage j. It finds Dⱼ₋₁ as `scale` times the vector `newer`, and may write over `older`.
struct ChebyshevStage {
  int newer, older, out;
  double scale, mu, nu, w, g;
  bool is_last;  // and so gives the new state in the place of Dⱼ
};

// The step of one member, which rests if it has no stages.
struct ChebyshevStep {
  static constexpr int max_stages = 512;
  int stages;
  double h;
  const double* coefficients;  // `first`, and then μ, ν, w and g of each stage from 2 on

  ACFAST_INLINE static constexpr Index coefficient_count(Index stages) { return 4 * stages - 3; }

  ACFAST_INLINE ChebyshevStage stage(int j, ChebyshevVectors at) const {
    const auto place = [&](int i) { return i == stages ? at.new_state() : at.difference(i); };
    const auto scale = [&](int i) { return i == 0 ? 0 : i == 1 ? coefficients[0] * h : 1; };
    const double* const row = coefficients + coefficient_count(j - 1);
    return {place(j - 1),          place(j - 2), place(j),   scale(j - 1), row[0] * scale(j - 1),
            row[1] * scale(j - 2), row[2] * h,   row[3] * h, j == stages};
  }
};

// The same as `atanh`. A back end may have a quicker way for small arguments.
template <class V>
ACFAST_INLINE V atanh_near_zero(const V& x) {
  return atanh(x);
}

// F'(u + d) - F'(u), in forms that have the factor d, and so do not cancel.
template <class V>
ACFAST_INLINE V derivative_change(Flat, V, V) {
  return V(0);
}

template <class T, class V>
ACFAST_INLINE V derivative_change(const DoubleWell<T>& F, V u, V d) {
  const V v = u - F.centre, thrice = T(3) * v;
  return (F.k * d) * (d * (thrice + d) + (thrice * v - F.w2));
}

// Horner's scheme at x also gives the coefficients of the divided difference, and
// atanh(u + d) - atanh(u) = atanh(d / (1 - u² - u d)).
template <class T, class V>
ACFAST_INLINE V derivative_change(const Polynomial<T>& F, V u, V d) {
  const Coefficients<T>& c = F.c;
  const V x = u * c.scale - c.shift, dx = c.scale * d, moved = x + dx;
  V partial(c.of[1][c.terms - 1]), divided(0);
  for (int i = c.terms - 2; i >= 1; --i)
    divided = divided * moved + partial, partial = partial * x + c.of[1][i];
  if (c.temperature == 0) return F.k * (dx * divided);
  return F.k * (dx * divided + c.temperature * atanh_near_zero(d / ((T(1) - u) * (T(1) + u) - u * d)));
}

// What a stage computes at one point, on a grid that has zero on its walls.
template <class T, int D>
struct StageAtPoint {
  Diffusion<T, D> gradient_term, flux;
  T scale, reaction, mu, nu, g;
  bool is_last;

  ACFAST_INLINE StageAtPoint(const Grid& grid, const ChebyshevStage& s, double mobility, double kappa)
      : gradient_term(grid, kappa * s.scale),
        flux(grid, s.w * mobility),
        scale(T(s.scale)),
        reaction(T(s.w * mobility)),
        mu(T(s.mu)),
        nu(T(s.nu)),
        g(T(s.g)),
        is_last(s.is_last) {}

  // p(u + Dⱼ₋₁) - p(u)
  template <class Form, class V>
  ACFAST_INLINE V p_change(const Form& F, const Star<V, D>& newer, V u) const {
    return derivative_change(F, u, scale * newer.centre) - gradient_term.laplacian(newer);
  }

  // w h (f(u + Dⱼ₋₁) - f(u)), from the change of p at a point for Allen-Cahn, and around it for
  // Cahn-Hilliard.
  template <class V>
  ACFAST_INLINE V rate_change(V p_change) const {
    return -reaction * p_change;
  }
  template <class V>
  ACFAST_INLINE V rate_change(const Star<V, D>& p_change) const {
    return flux.laplacian(p_change);
  }

  template <class V>
  ACFAST_INLINE V result(V rate_change, V newer, V older, V rate, V u) const {
    const V difference = rate_change + mu * newer + nu * older + g * rate;
    return is_last ? u + difference : difference;
  }
};

// The grid of Δ₀.
inline Grid without_flux(Grid grid) {
  grid = grid.homogeneous();
  for (Axis& axis : grid.axis) axis.boundary = axis.periodic() ? Boundary::periodic : Boundary::neumann;
  return grid;
}

// Of a step's changes as they were rounded, and of the new state.
struct MassBalance {
  double excess = 0, squares = 0;
  Extremes<double> state;

  ACFAST_INLINE void include(const MassBalance& part) {
    excess += part.excess, squares += part.squares, state.include(part.state);
  }
};

// Rounding u + D loses the changes below half a unit in the last place, and where a field moves slowly it
// loses the same ones in every step. So that a conserved mean does not drift, evenly spaced points each give
// back one unit of the excess. Where those points start, and which way their count is rounded, is drawn from
// a hash of the step's squares, and so has no bias.
template <class T>
struct MassCorrection {
  Index count = 0;
  double offset = 0, spacing = 0;
  T amount = 0;

  ACFAST_INLINE MassCorrection(const MassBalance& balance, Index points) {
    const double excess = balance.excess;
    int exponent = 0;
    frexp(balance.state.magnitude(), &exponent);
    const double last_place = ldexp(1.0, exponent - std::numeric_limits<T>::digits);
    const double unit = last_place * ceil(abs(excess) / last_place / double(points)),
                 units = abs(excess) / unit;
    if (!(units <= double(points))) return;  // there is no excess, or the step has failed
    std::uint64_t bits;
    memcpy(&bits, &balance.squares, sizeof bits);
    for (int i = 0; i < 2; ++i) bits = (bits ^ bits >> 32) * 0x9e3779b97f4a7c15;
    count = Index(units + double(bits >> 48) * 0x1p-16);
    offset = double(bits >> 32 & 0xffff) * 0x1p-16, spacing = double(points) / double(count);
    amount = T(excess > 0 ? -unit : unit);
  }

  ACFAST_INLINE Index point(Index i) const { return Index((double(i) + offset) * spacing); }
};

// The local error is the gap to the trapezoidal rule.
template <class T, class V>
ACFAST_INLINE V chebyshev_error(T h, V change, V rate, V new_rate) {
  return (T(0.4) * h) * (rate + new_rate) - T(0.8) * change;
}

// What the measures follow from. New values count from a member's first, or their squares would cancel.
struct PointTotals {
  double error_squares = 0, changes = 0, values = 0, value_squares = 0;
  Extremes<double> state, error;

  ACFAST_INLINE void include(const PointTotals& part) {
    error_squares += part.error_squares, changes += part.changes;
    values += part.values, value_squares += part.value_squares;
    state.include(part.state), error.include(part.error);
  }

  ACFAST_INLINE Measures measures(Index points, double origin) const {
    const double n = double(points), mean = values / n;
    return nan_if_failed({sqrt(error_squares / n),
                          error.magnitude(),
                          sqrt(abs(value_squares / n - mean * mean)),
                          state.range(),
                          abs(origin + mean),
                          abs(changes / n),
                          {}});
  }
};

}  // namespace acfast
