// The part of a Runge-Kutta step that happens at the points of a bundle.
#pragma once

#include "core/potential.h"
#include "core/runge_kutta.h"
#include "cpu/slabs.h"

namespace acfast::cpu {

// Two lines that share a complex FFT also share its round-off. Whether one of this `size` is unharmed by
// that.
inline bool can_bear(double size, double partner) { return partner <= 64 * size && std::isfinite(size); }

// What a reaction has seen in each lane.
template <class V>
struct Seen {
  Extremes<V> state;
  V nonlinear = 0;  // the mean magnitude of N
  V slack = 0;      // what a relative change of 1 in the state would do to N

  bool can_bear(int lane, int partner) const {
    const V size = state.magnitude();
    return cpu::can_bear(size[lane], size[partner]) &&
           cpu::can_bear(nonlinear[lane] + slack[lane], nonlinear[partner]);
  }
};

template <class T>
class Reaction {
  using V = typename Bundle<T>::V;

 public:
  Reaction(const Grid& grid, const Potential& potential, bool adjoint)
      : scale_(orthonormal<T>(grid)), F_(potential), adjoint_(adjoint) {}

  // From the modes of a stage to those of its N. Any points that it keeps lack the transform's scale.
  template <bool Watches>
  ACFAST_NOINLINE Seen<V> evaluate(const Stage& stage, Bundle<T>& bundle, const LineSet<T>& recorded) const {
    bundle.transform(Space::points);
    if (stage.points >= 0 && !adjoint_) bundle.store(recorded, Space::points);
    const Seen<V> seen = F_.visit([&, scale = scale_](const auto F) {
      Extremes<V> state;
      V sum = 0;
      const auto watch = [&](V x, V nonlinear) ACFAST_LAMBDA {
        if (Watches) state.include(x), sum = sum + abs(nonlinear);
        return nonlinear;
      };
      if (adjoint_) {
        bundle.map(recorded, [=, G = F.times(scale * scale)](V x, V u)
                                 ACFAST_LAMBDA { return watch(x, G.second_derivative(scale * u) * x); });
        return Seen<V>{scaled(state), scale * sum};
      }
      bundle.map([=, G = F.times(scale)](V x)
                     ACFAST_LAMBDA { return watch(x, G.plus_derivative(V(0), scale * x)); });
      state = scaled(state);
      const auto slack = [&](V u) { return Watches ? abs(u * F.second_derivative(u)) : V(0); };
      return Seen<V>{state, scale * sum, slack(state.least) + slack(state.most)};
    });
    bundle.transform(Space::modes);
    return seen;
  }

  // Takes a bundle from modes to points, and finds the extremes in each lane.
  ACFAST_NOINLINE Extremes<V> extremes(Bundle<T>& bundle) const {
    bundle.transform(Space::points);
    Extremes<V> seen;
    bundle.for_each([&](V x) ACFAST_LAMBDA { seen.include(x); });
    return scaled(seen);
  }

 private:
  Extremes<V> scaled(const Extremes<V>& x) const { return {scale_ * x.least, scale_ * x.most}; }

  T scale_;
  AnyPotential<T> F_;
  bool adjoint_;
};

}  // namespace acfast::cpu
