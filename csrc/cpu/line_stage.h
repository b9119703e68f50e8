// Newton's method for the implicit stage of `core/implicit_line.h`.
#pragma once

#include <concepts>

#include "core/potential.h"
#include "cpu/line_system.h"

namespace acfast::cpu {

// The extremes, mean and root mean square of n points, which are an array or `value(i, lanes)`.
struct Statistics {
  double least, most, mean, rms;

  double peak() const { return std::max(-least, most); }

  template <std::invocable<Index, Lanes<double>> Value>
  ACFAST_INLINE static Statistics of(Index n, const Value value) {
    using V = Pack<double>;
    constexpr double infinity = std::numeric_limits<double>::infinity();
    V least = infinity, most = -infinity, sum = 0, squares = 0;
    for_each_register(n, [&](Index i, auto lanes) ACFAST_LAMBDA {
      const V x = lanes.only_new(value(i, lanes));
      const V filled = lanes.count < V::lanes ? select(V::first(lanes.count), x, V(x[0])) : x;
      least = select(least < filled, least, filled), most = select(filled < most, most, filled);
      sum = sum + x, squares = squares + x * x;
    });
    Statistics result{infinity, -infinity, total(sum.part[0]) / double(n),
                      sqrt(total(squares.part[0]) / double(n))};
    for (int lane = 0; lane < V::lanes; ++lane)
      result.least = std::min(result.least, least.part[0][lane]),
      result.most = std::max(result.most, most.part[0][lane]);
    return result;
  }

  static Statistics of(Index n, const double* line, double origin = 0) {
    return of(n, [=](Index i, auto lanes) ACFAST_LAMBDA { return lanes.load(line + i) - origin; });
  }
};

template <int B>
class LineStage {
  using V = Pack<double>;
  static constexpr bool conserved = LineSystem<B>::conserved;
  static constexpr double epsilon = std::numeric_limits<double>::epsilon();

  PaddedLines lines_;

 public:
  double *const u, *const anchor;  // the caller sets these, the first to a guess
  int solves = 0;

  LineStage(const Axis& axis, Dynamics dynamics, const Potential& potential)
      : lines_(4, axis.size),
        u(lines_[0]),
        anchor(lines_[1]),
        mu_(lines_[2]),
        second_derivative_(lines_[3]),
        axis_(axis),
        n_(axis.size),
        dynamics_(dynamics),
        F_(potential),
        theta_(potential.temperature),
        system_(axis),
        weights_(dynamics, axis, 1, 0) {}

  bool has_poles() const { return theta_ != 0; }

  // Begins a step from `state`, whose mean the stages keep if G does.
  void begin(const double* state, const Statistics& values, double tau, double kappa, double tolerance) {
    state_ = state, kappa_ = kappa, weights_ = {dynamics_, axis_, tau, kappa}, solves = 0;
    scale_ = std::max({values.peak(), abs(axis_.wall[low]), abs(axis_.wall[high])});
    tolerance_ = std::max(tolerance, 16 * epsilon * scale_);
    typical_ = abs(F_.second_derivative((values.least + values.most) / 2));
  }

  // Whether u solves the stage equation to the round-off of its terms.
  bool is_solved() { return evaluate(), residual_is_round_off(); }

  // Iterates until the residual at u, evaluated afresh, implies an error within the tolerance, and then takes
  // that last correction too. A factorisation serves for as long as it makes the corrections shrink fast.
  bool solve() {
    constexpr int most_iterations = 40, most_setbacks = 5;
    constexpr double slow = 0.125;
    double before = std::numeric_limits<double>::infinity(), multiplier = 0;
    for (int iteration = 0, setbacks = 0; iteration < most_iterations; ++iteration) {
      evaluate();
      bool fresh = iteration == 0 || has_poles();
      Correction x = correction(fresh, multiplier);
      if (!fresh && !(x.size <= slow * before)) x = correction(fresh = true, multiplier);
      const bool accurate = x.error <= (fresh ? 1 : 1 - slow) * tolerance_;
      if (!accurate && residual_is_round_off() && keep_mean()) return true;
      if (!std::isfinite(x.size) || (x.size >= before && ++setbacks > most_setbacks)) return false;
      move(x);
      if (accurate && keep_mean()) return true;
      before = x.size;
    }
    return false;
  }

  // (I - γhJ)⁻¹ of `value(i, lanes)`, with the last stage's Jacobian J.
  template <class Value>
  const double* filtered(const Value value) {
    double multiplier = 0;
    ++solves;
    return system_.solve(
        multiplier, [=](Index i, auto lanes) ACFAST_LAMBDA { return std::pair(V(0), -value(i, lanes)); });
  }

 private:
  struct Correction {
    const double* x;
    double size, error;  // its own root mean square, and that of the error which it implies
    bool near_pole;      // whether any point moves by much of its gap
  };

  static bool is_near_pole(double u, double x) { return 4 * abs(x) > 1 - abs(u); }

  ACFAST_NOINLINE void evaluate() {
    F_.visit([&](const auto F) {
      for_each_diffusion(axis_, kappa_, u,
                         [F, mu = mu_, second = second_derivative_](Index i, auto lanes, V u, V diffusion)
                             ACFAST_LAMBDA {
                               lanes.store(mu + i, F.plus_derivative(diffusion, u));
                               lanes.store(second + i, F.second_derivative(u));
                             });
    });
  }

  ACFAST_NOINLINE Correction correction(bool factor, double& multiplier) {
    if (factor) system_.factor(weights_, second_derivative_);
    ++solves;
    const double* const x =
        system_.solve(multiplier, [u = u, anchor = anchor, mu = mu_](Index i, auto lanes) ACFAST_LAMBDA {
          return std::pair(lanes.load(mu + i), lanes.load(u + i) - lanes.load(anchor + i));
        });
    const double size = Statistics::of(n_, x).rms;
    Correction result{x, size, size, false};
    if (!has_poles()) return result;
    double squares = 0;
    for (Index i = 0; i < n_; ++i)
      if (is_near_pole(u[i], x[i])) {
        result.near_pole = true;
        if (size > tolerance_) break;
        squares += std::pow(NearPole{u[i], x[i]}.distance(), 2);
      }
    result.error = sqrt(size * size + squares / double(n_));
    return result;
  }

  void move(const Correction& correction) {
    const double* const x = correction.x;
    if (!correction.near_pole)
      return for_each_register(n_, [x, u = u](Index i, auto lanes) ACFAST_LAMBDA {
        lanes.store(u + i, lanes.load(u + i) + lanes.load(x + i));
      });
    for (Index i = 0; i < n_; ++i)
      u[i] = is_near_pole(u[i], x[i]) ? NearPole{u[i], x[i]}.moved(weights_.diagonal(), theta_) : u[i] + x[i];
  }

  // Walks along the line, and narrows the interval that the multiplier must lie in until that is empty.
  // (τG)⁻¹ of the change is its second sum over the conductance.
  bool residual_is_round_off() const {
    const double resistance = dynamics_ == Dynamics::cahn_hilliard ? 1 / weights_.conductance : 0;
    const double coupling = weights_.mass + 4 * weights_.stiffness + resistance + typical_;
    double highest = conserved ? std::numeric_limits<double>::infinity() : 0, lowest = -highest;
    double flux = 0, potential = 0;
    if (resistance > 0 && axis_.periodic())  // so that the potential is periodic too
      flux = Statistics::of(n_, [u = u, anchor = anchor](Index i, auto lanes) ACFAST_LAMBDA {
               return (V::index() + double(i)) * (lanes.load(u + i) - lanes.load(anchor + i));
             }).mean;
    for (Index i = 0; i < n_; ++i) {
      const double change = u[i] - anchor[i], residual = mu_[i] + weights_.mass * change - potential;
      const double noise = 2 * epsilon * (scale_ * (coupling + abs(second_derivative_[i])) + abs(mu_[i]));
      if (!(residual - noise <= highest && lowest <= residual + noise && std::isfinite(noise))) return false;
      lowest = std::max(lowest, residual - noise), highest = std::min(highest, residual + noise);
      flux += change, potential += resistance * flux;
    }
    return true;
  }

  // Gives u the mean of the state, unless that takes more than a slight move. Points near a pole move least.
  // What rounding drops at one point goes to a later one, so that it cannot build up over many steps.
  ACFAST_NOINLINE bool keep_mean() {
    if (!conserved) return true;
    const double poles = has_poles(),
                 bound = poles ? NearPole::last_inside : std::numeric_limits<double>::max();
    const auto freedom = [=](V u) ACFAST_LAMBDA { return 1 - poles * u * u; };
    V lost = 0, room = 0, dropped = 0;
    for_each_register(n_, [&, u = u, state = state_](Index i, auto lanes) ACFAST_LAMBDA {
      const V value = lanes.load(u + i);
      lost = lost + (lanes.load(state + i) - value), room = room + lanes.only_new(freedom(value));
    });
    const double deficit = total(lost.part[0]), shift = deficit / total(room.part[0]);
    if (!(abs(deficit) <= double(n_) * tolerance_)) return false;
    if (poles && abs(shift) > 0.125) return abs(deficit) <= double(n_) * epsilon;
    for_each_register(n_, [&, u = u](Index i, auto lanes) ACFAST_LAMBDA {
      const V old = lanes.load(u + i), wanted = shift * freedom(old) + dropped, sum = old + wanted;
      const V value = select(V(bound) < abs(sum), old, sum);
      dropped = wanted - (value - old);
      lanes.store(u + i, value);
    });
    return true;
  }

  double *const mu_, *const second_derivative_;
  const Axis axis_;
  const Index n_;
  const Dynamics dynamics_;
  const AnyPotential<double> F_;
  const double theta_;
  LineSystem<B> system_;
  StageWeights weights_;
  const double* state_ = nullptr;
  double kappa_ = 0, tolerance_ = 0;
  double scale_ = 0, typical_ = 0;  // magnitudes of u and F'', for round-off
};

}  // namespace acfast::cpu
