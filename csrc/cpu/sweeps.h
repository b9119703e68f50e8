// Solves a system by semi-iterative sweeps, one cache-sized patch of the grid at a time.
// A patch's halo is as wide as its sweeps reach, so they know no boundary.
#pragma once

#include <vector>

#include "cpu/buffer.h"
#include "cpu/system.h"
#include "cpu/team.h"

namespace acfast::cpu {

template <class T>
class SweepSolver {
 public:
  explicit SweepSolver(Team& team) : team_(team), scratch_(team.size()) {}

  // Estimated cycles for a register of points.
  static double cost(const Grid&, int sweeps);

  // Patches read `system.u` around them, so it must not be `system.out`.
  void solve(const System<T>& system, int sweeps);

 private:
  Team& team_;
  std::vector<Buffer<T>> scratch_;
};

}  // namespace acfast::cpu
