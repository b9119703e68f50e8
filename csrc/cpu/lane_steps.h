// Runge-Kutta steps of a batch of lines that each take a step of their own length.
#pragma once

#include "cpu/bundle.h"
#include "step_kernels.h"

namespace acfast::cpu {

// The arguments of `StepKernels::runge_kutta`, with the members that do not rest.
template <class T>
struct ModalStep {
  Grid grid;  // without axes of one point
  const Program& program;
  const Operands<T>& at;
  const WeightCache<T>& cache;
  StepLengths h;
  const Potential& potential;
  Measures* measures;
  std::vector<Index> members;
};

// Whether it is a whole, measured exponential step, whose weights have to be made for enough lines to fill
// the lanes.
template <class T>
bool suits_lanes(const ModalStep<T>& step) {
  const Index count = Index(step.members.size());
  const auto is_plain = [](const Stage& stage) { return stage.nonlinear >= 0 && stage.points < 0; };
  return step.grid.ndim == 1 && count > width<T> && !LoneLine<T>::suits(step.grid.points(), count, true) &&
         step.cache.rates.data && step.h.stride > 0 && !step.at.folding.folds() && step.measures &&
         std::all_of(step.program.stage, step.program.stage + step.program.stages, is_plain);
}

template <class T>
void step_in_lanes(const Launch&, const ModalStep<T>&);

}  // namespace acfast::cpu
