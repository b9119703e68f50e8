// Solves a system on a long and narrow 2D grid, whose few modes would leave a `ModeSolver`'s lanes empty.
//
// The narrow axis is transformed, with the lanes along the other. Each mode is then a line for the 1D solver.
#pragma once

#include <vector>

#include "cpu/buffer.h"
#include "cpu/stepper.h"
#include "cpu/system.h"
#include "cpu/transform.h"

namespace acfast::cpu {

template <class T>
class StripSolver {
 public:
  static bool suits(const Grid&);

  // Estimated cycles for a register of points.
  static double cost(const Grid&);

  StripSolver(const Grid&, Team&);

  // `system.u` may be `system.out`.
  void solve(const System<T>& system);

 private:
  static constexpr int bundle = Transform<T>::lanes;
  static constexpr Index section = 16 * bundle;  // points along the strip that are taken at once

  // Calls `visit(box, its points, rows for a transform, scratch)` on each section.
  template <class Visit>
  void for_sections(Visit visit);

  int across_;  // the narrow axis
  Grid line_;
  Index modes_, stride_;
  Team& team_;
  std::shared_ptr<const Transform<T>> transform_;
  std::vector<double> alphas_;
  Strategy<T> strategy_;
  std::unique_ptr<Stepper<T>> lines_;
  Buffer<T> spectrum_;
  std::vector<Buffer<T>> scratch_;
};

}  // namespace acfast::cpu
