// What a step reports of each member, so that its caller can judge it.
#pragma once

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

}  // namespace acfast
