// What is decided for one member at each adaptive step: its length, its error, and whether it stands.
//
// Everything that is decided less often is in acfast/solvers/.
#pragma once

#include <algorithm>
#include <cmath>

#include "core/measures.h"

namespace acfast {

// The unit of a field's absolute tolerance: 1, or else its own size. A field that decays keeps a share of the
// largest size that it had, since its round-off arose there.
struct Scale {
  bool follows = false;
  double unit = 1, largest = 0;
  double lowest = INFINITY, highest = 0;  // of the level

  void note(double size) {
    follows = true, largest = std::max(largest, size), unit = std::max(size, largest / 128);
  }
  void note(const Measures& step) {
    note(step.level + step.range), lowest = std::min(lowest, step.level),
                                   highest = std::max(highest, step.level);
  }

  // A mean that comes to rest, or turns, may still err by a share of the way that it has come.
  Measures with_its_way(Measures step) const {
    step.drift = std::max(step.drift, 0.02 * std::min(highest - lowest, step.level));
    return step;
  }
};

// The error that a step may have, as acfast/solvers/tolerance.py explains it.
struct Tolerance {
  double variation, range, drift;  // relative to each of those measures
  double absolute;

  Tolerance in(const Scale& scale) const { return {variation, range, drift, absolute * scale.unit + 1e-300}; }

  double in_the_mean(const Measures& step) const {
    return variation * step.variation + drift * step.drift + absolute;
  }
  double at_a_point(const Measures& step) const { return range * step.range + 8 * absolute; }

  // In units of the tolerance, and infinite if the step failed.
  double error_of(const Measures& step) const {
    // A drift excuses only an error that is the same at all points, whose peak is its root mean square.
    const double uniform = std::min(step.error, 8 * drift * step.drift);
    const double mean = step.error / in_the_mean(step), peak = (step.peak - uniform) / at_a_point(step);
    return std::isfinite(mean + peak) ? std::max(mean, peak) : INFINITY;
  }
};

// The last two stages of an exponential scheme stand at one time, so their gap misses how N varies in time,
// as it does while a rough field is smoothed. The second difference of N over the step tells that error.
// Where it is small beside the first, the step resolves N, and the error is smaller again by the square of
// their ratio. DOP853 stretches its estimate in the same way (Hairer, Nørsett and Wanner, II.10).
inline Measures with_quadrature_error(Measures step) {
  const auto [first, second] = step.extra;
  const double ratio = second < first ? second / first : 1, error = 2 * second * ratio * ratio;
  if (error > step.error) step.peak *= std::min(error / step.error, 30.0), step.error = error;
  return step;
}

// The limits on a step that its error does not show.
struct Limits {
  double stable;  // the longest stable step of the member's scheme
  double radius;  // a bound on the spectral radius of the Jacobian
  // Derivatives can move while the field rests. If they are wanted, a step takes at most `moment`, or the
  // share `growth` of the time that the run has lasted if that is more.
  double moment, growth;
  double resolution;  // how well the time of a jump of the source is known, or 0

  // A field that grows from zero as a high power of time has the same relative error in any first step. So it
  // is not judged in one that is too brief to matter.
  bool is_brief(double step, double span) const { return step <= 1e-13 * span && step * radius <= 0.01; }

  double longest(double age, bool tangents) const {
    return tangents ? std::min(stable, std::max(moment, growth * age)) : stable;
  }
};

// The predictive controller of Gustafsson (Hairer and Wanner, IV.8).
struct StepSize {
  double h;           // the step that accuracy allows
  double ideal;       // the step that would just have met the tolerance last time, or 0
  double failures;    // the attempts in a row that have missed it
  double has_jumped;  // whether the last step was accepted as a jump

  // Whether a step is accepted whose error, in units of the tolerance, falls with that `order`.
  bool judge(double step, double error, int order, double resolution) {
    // A step that cannot be halved crosses a jump in time. Two in a row would be something else.
    if (error > 1 && error < INFINITY && step <= resolution && !has_jumped) {
      failures = 0, has_jumped = true;
      return true;
    }

    const double best = step * std::pow(error + 1e-30, -1.0 / order);
    const bool accepted = error <= 1;
    const double trend = accepted && best < ideal ? std::max(best / ideal, 0.6) : 1;
    const double next = std::clamp(0.75 * best * trend, 0.1 * step, 4 * step);
    // A small change is not worth new weights, and a step that was cut short is no reason to shrink the next.
    if (next < 0.96 * step || next > 1.08 * h) h = next;
    if (accepted) ideal = best, has_jumped = false;
    failures = accepted ? 0 : failures + 1;
    return accepted;
  }
};

// Where a member stands in an interval of time.
struct Clock {
  double elapsed;   // since the start of the interval
  double budget;    // the attempts that it may make before it has to be reviewed
  double attempts;  // those that it has made since its last review
  double spent;     // what they have cost, if they were implicit
  double steps;     // those that were accepted in the whole run

  void tick(double step, bool accepted, double span) {
    budget -= 1, attempts += 1, steps += accepted;
    if (accepted) elapsed = step == span - elapsed ? span : elapsed + step;
  }
};

// The length of the fewest equal steps that cover `span`, to round-off.
inline double even_step(double span, double longest) {
  constexpr double slack = 1e-9;
  const double steps = std::max(std::ceil(span / longest * (1 - slack)), 1.0);
  return steps < 0x1p60 ? span / steps : longest;
}

}  // namespace acfast
