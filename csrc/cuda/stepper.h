// A stepper advances a whole batch, and keeps its scratch memory for the next time.
#pragma once

#include <memory>

#include "cuda/runtime.h"

namespace acfast::cuda {

// A launch that takes many steps takes at most so many, so that Ctrl-C is noticed.
constexpr Index steps_per_launch = 4096;

template <class T>
class Stepper {
 public:
  virtual ~Stepper() = default;

  // The fields may be the same. There is at least one step.
  virtual void advance(Field<const T> u, Field<T> out, Index steps) = 0;

  // Carries a cotangent back through the steps from `u`, if this stepper has a way of its own to do so.
  virtual bool pull_back(Field<const T> /*u*/, Field<const T> /*cotangent*/, Field<T>, Index /*steps*/) {
    return false;
  }
};

struct Problem {
  Device& device;
  Grid grid;
  Index members;
  ImexEuler step;
};

template <class T>
std::unique_ptr<Stepper<T>> make_line_stepper(const Problem&);

// Null unless sweeps suit the problem.
template <class T>
std::unique_ptr<Stepper<T>> make_sweep_stepper(const Problem&);

template <class T>
std::unique_ptr<Stepper<T>> make_fft_stepper(const Problem&);

}  // namespace acfast::cuda
