// What a step reports of each member, so that its caller can judge it.
#pragma once

#include "core/number.h"

namespace acfast {

// Norms are roots of the mean square over a member's points. All are NaN if the step failed.
struct Measures {
  double error;      // the norm of the local error estimate
  double peak;       // that estimate's largest magnitude at any point
  double variation;  // the norm of the new state less its mean
  double range;      // the new state's largest value less its smallest
  double level;      // the magnitude of the new state's mean
  double drift;      // the magnitude of the change of that mean in the step
  double extra[2];   // what a scheme adds of its own, or zero
};

// A step has failed if any of its measures is not finite, or `witness`, which is some other result of it.
ACFAST_INLINE Measures nan_if_failed(const Measures& m, double witness = 0) {
  const double sum = m.error + m.peak + m.variation + m.range + m.level + m.drift + m.extra[0] + m.extra[1];
  return std::isfinite(sum + witness) ? m : Measures{NAN, NAN, NAN, NAN, NAN, NAN, {NAN, NAN}};
}

// The smallest and the largest of some values. It passes over NaNs, which show in the norms.
template <class V>
struct Extremes {
  V least = V(INFINITY), most = V(-INFINITY);

  ACFAST_INLINE void include(const V& x) { include(Extremes{x, x}); }
  ACFAST_INLINE void include(const Extremes& other) {
    least = select(other.least < least, other.least, least);
    most = select(most < other.most, other.most, most);
  }

  ACFAST_INLINE V range() const { return most - least; }
  ACFAST_INLINE V magnitude() const { return select(abs(least) < abs(most), abs(most), abs(least)); }
};

}  // namespace acfast
