// The linear system of `StageWeights` for one line, with B = 1 for Allen-Cahn and B = 2 otherwise.
#pragma once

#include "core/implicit_line.h"
#include "core/stencil.h"
#include "cpu/ring.h"

namespace acfast::cpu {

// Calls `visit(i, lanes)` for each register's worth of n points.
template <class Visit>
ACFAST_INLINE void for_each_register(Index n, const Visit visit) {
  constexpr int W = width<double>;
  Index i = 0;
  for (; i + W <= n; i += W) visit(i, Lanes<double>{});
  if (i < n) visit(i, Lanes<double>{int(n - i)});
}

// Lines of n points, each with room for a ghost at either end.
class PaddedLines {
 public:
  PaddedLines(int count, Index n)
      : stride_(odd_lines<double>(n + 2)), first_(memory_.reserve(count * stride_ + 8) + 8) {}

  double* operator[](int line) const { return first_ + line * stride_; }

 private:
  Buffer<double> memory_;
  Index stride_;
  double* first_;
};

// Calls `visit(i, lanes, u, -κΔu)` along a padded line, whose ghosts it sets.
template <class Visit>
ACFAST_INLINE void for_each_diffusion(const Axis& axis, double kappa, double* u, const Visit visit) {
  u[-1] = Neighbour<double>(axis, axis.edge(low), low)(u);
  u[axis.size] = Neighbour<double>(axis, axis.edge(high), high)(u + axis.edge(high));
  const Diffusion<double, 1> diffusion({1, {axis}}, -kappa);
  for_each_register(axis.size, [=](Index i, auto lanes) ACFAST_LAMBDA {
    const Star<Pack<double>, 1> star{lanes.load(u + i), {lanes.load(u + i - 1)}, {lanes.load(u + i + 1)}};
    visit(i, lanes, star.centre, diffusion.laplacian(star));
  });
}

template <int B>
class LineSystem {
 public:
  static constexpr bool conserved = B == 2;

  explicit LineSystem(const Axis& axis) : axis_(axis), ring_(axis.size) {}

  void factor(const StageWeights& weights, const double* second_derivative) {
    using V = Pack<double>;
    const Index n = axis_.size;
    const auto row_sums = ring_.row_sums, links = ring_.links;
    mass_ = weights.mass;
    constexpr double none = std::numeric_limits<double>::max();
    V softest = none;  // of the row sums that are not zero
    // The ring's arrays are whole cache lines, so whole registers fit.
    for_each_register(n, [=, &softest, weights = weights](Index i, auto lanes) ACFAST_LAMBDA {
      const V diagonal = lanes.load(second_derivative + i) + weights.mass;
      const V size = abs(lanes.only_new(diagonal));
      softest = select(size < softest, select(V(0) < size, size, softest), softest);
      if constexpr (conserved) {
        row_sums.template store<V>(i, {diagonal, -1, -1, 0});
        links.template store<V>(i, {weights.stiffness, 0, 0, -weights.conductance});
      } else {
        row_sums.template store<V>(i, {diagonal}), links.template store<V>(i, {weights.stiffness});
      }
    });
    if (!axis_.periodic()) {
      links.template store<double>(n - 1, {});
      for (const Side side : {low, high})
        row_sums.entry(0)[axis_.edge(side)] += (1 - axis_.sign()) * weights.stiffness;
    }
    double least = none;
    for (int lane = 0; lane < V::lanes; ++lane) least = std::min(least, softest.part[0][lane]);
    // A pivot that is smaller than this is lost in the round-off of all the others.
    ring_.factor(std::numeric_limits<double>::epsilon() *
                 (weights.stiffness / double(n) + (least < none ? least : 0)));
  }

  // The x with (τG)⁻¹ (u - anchor + x) + μ + (F'' - κΔ) x = 0, which lasts until the next solve.
  // `terms(i, lanes)` gives μ and u - anchor. `multiplier` is an estimate of the uniform part of the new μ,
  // which this improves. Taking it out first keeps a free interface from magnifying its round-off.
  template <class Terms>
  const double* solve(double& multiplier, const Terms terms) {
    const auto values = ring_.values;
    for_each_register(axis_.size, [=, mass = mass_, level = multiplier](Index i, auto lanes) ACFAST_LAMBDA {
      const auto [mu, change] = terms(i, lanes);
      (level - mu - mass * change).store(values.entry(0) + i);
      if constexpr (conserved) change.store(values.entry(1) + i);
    });
    ring_.solve();
    if constexpr (conserved) multiplier += values.entry(1)[0];
    return values.entry(0);
  }

  // The second row of the system adds one negative eigenvalue for each point.
  Index unstable_modes() const { return ring_.negative_eigenvalues() - (conserved ? axis_.size : 0); }

 private:
  Axis axis_;
  Ring<B> ring_;
  double mass_ = 0;
};

}  // namespace acfast::cpu
