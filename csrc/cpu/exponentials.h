// Makes the weights of exponential schemes.
#pragma once

#include "cpu/team.h"
#include "step_kernels.h"

namespace acfast::cpu {

// A member's modes, cut into pieces that threads can share.
template <class T>
class WeightMaker {
 public:
  // The modes are rows along `axis`. If that is periodic, half of each row mirrors the other.
  WeightMaker(Stack<const T> rates, Index modes, const Axis& axis);

  Index pieces() const { return divide_up(modes_, piece_); }

  // For some pieces of one member. Its weights are `stride` apart.
  void make(Index member, double h, T* weights, Index stride, Index begin, Index end) const;

  // For all of each member that `weights` has a row for.
  void make_all(const Launch&, StepLengths h, Stack<T> weights) const;

 private:
  Stack<const T> rates_;
  Index modes_;
  bool mirrors_;
  Index piece_;
};

}  // namespace acfast::cpu
