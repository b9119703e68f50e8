// An implicit stage of u_t = -M G μ on a line, where μ = F'(u) - κΔu. With τ = γhM it is
//
//     (τG)⁻¹ (u - anchor) + μ(u) = 0,
//
// or if G conserves the mean, that up to a uniform multiplier, at the anchor's mean.
#pragma once

#include <algorithm>
#include <limits>

#include "core/grid.h"

namespace acfast {

// G is I, I less the mean, or -Δ with no flux through the walls.
enum class Dynamics { allen_cahn, conserved_allen_cahn, cahn_hilliard };

// Newton's update x and the new chemical potential m solve a system of second order:
//
//     (mass + F'' + stiffness K) x - m = -μ - mass (u - anchor),
//                   -x - conductance K m = u - anchor,
//
// where K is minus the second difference. Allen-Cahn has no m and no second row. Its conserved form has an
// infinite conductance, which makes m uniform.
struct StageWeights {
  static constexpr double least_tau = 1e-200;

  double mass, stiffness, conductance;

  StageWeights(Dynamics dynamics, const Axis& axis, double tau, double kappa)
      : mass(dynamics == Dynamics::cahn_hilliard ? 0 : 1 / tau), stiffness(axis.stiffness(kappa)) {
    const double as_good_as_infinite = 1e60 / std::max(mass + stiffness, 1e-100);
    conductance = dynamics == Dynamics::cahn_hilliard ? std::min(axis.stiffness(tau), as_good_as_infinite)
                                                      : as_good_as_infinite;
  }

  // About what resists the move of a single point, apart from F''.
  double diagonal() const { return mass + 2 * stiffness + 0.5 / conductance; }
};

// A stiffly accurate SDIRK scheme, in terms of the increments Zⱼ = Uⱼ - anchorⱼ = γh kⱼ of its stages.
// Z₀ is γh times the rate at the start of the step, and only serves the guesses.
struct Sdirk {
  static constexpr int max_stages = 6;
  using Weights = double[max_stages + 1];

  int stages;
  double gamma;
  Weights anchor[max_stages + 1] = {};  // of stage i, less the state
  Weights guess[max_stages + 1] = {};   // at Zᵢ
  Weights error = {};

  // From the rows of A, and then b less the embedded weights.
  Sdirk(const double* rows, int stages) : stages(stages), gamma(rows[0]) {
    Weights time = {};
    for (int i = 1; i <= stages; ++i) {
      const double* const row = rows + (i - 1) * stages;
      for (int j = 1; j < i; ++j) anchor[i][j] = row[j - 1] / gamma;
      for (int j = 0; j < i; ++j) time[i] += row[j];
      error[i] = rows[stages * stages + i - 1] / gamma;
      extrapolate(time, i, guess[i]);
    }
  }

 private:
  // The value at `time[i]` of the straight line that best fits the increments before it.
  static void extrapolate(const Weights time, int i, Weights weights) {
    double mean = 0, spread = 0;
    for (int j = 0; j < i; ++j) mean += time[j] / i;
    for (int j = 0; j < i; ++j) spread += (time[j] - mean) * (time[j] - mean);
    for (int j = 0; j < i; ++j)
      weights[j] = 1.0 / i + (spread > 0 ? (time[i] - mean) * (time[j] - mean) / spread : 0);
  }
};

// Newton's update x of a point u, where F' holds θ atanh u and x is not small beside the gap to a pole.
struct NearPole {
  static constexpr double last_inside = 1 - std::numeric_limits<double>::epsilon() / 2;

  double u, x;

  // How far the point may be from the solution. Towards the nearer pole F'' grows, so x overstates that.
  // Away from it F'' falls, and at worst x is the linearised change of the logarithm of the gap.
  double distance() const {
    const double gap = 1 - abs(u);
    return u * x < 0 ? gap * std::expm1(std::min(abs(x) / gap, 40.0)) : abs(x);
  }

  // The point v at which `diagonal` v + θ atanh v has the value that the linearisation predicts for it.
  // The prediction of atanh stops at zero, or it could throw a point from pole to pole.
  double moved(double diagonal, double theta) const {
    if (abs(u) == last_inside && u * x > 0) return u;
    const double ratio = std::clamp(theta / diagonal, 1e-12, 1.0);
    const double predicted = atanh(u) + x / ((1 - u) * (1 + u));
    const double sum = u + x + ratio * (u * predicted < 0 ? 0 : predicted), size = abs(sum);
    // Newton's method for w = atanh |v| only rises from a lower bound. tanh w turns flat near the knee.
    const double knee = 1 - std::log(ratio) / 2, before_knee = std::clamp(size - ratio * knee, 0.0, 1.0);
    double w = std::max(std::min(atanh(before_knee), knee), (size - 1) / ratio), step = 1;
    for (int i = 0; i < 20 && step > 1e-4; ++i, w += step) {
      const double v = std::tanh(w);
      step = (size - v - ratio * w) / ((1 - v) * (1 + v) + ratio);
    }
    return std::copysign(std::min(std::tanh(w), last_inside), sum);
  }
};

}  // namespace acfast
