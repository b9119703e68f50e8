// Solves a system at any stiffness: transforms along the inner axes, and recurrences along the outermost.
//
// Mode by mode, what is left of I - αΔ is (1 + s) times a 1D resolvent of stiffness r / (1 + s), where s is
// the mode's eigenvalue. The spectrum has one layer of modes for each point of the outermost axis.
#pragma once

#include <vector>

#include "cpu/buffer.h"
#include "cpu/system.h"
#include "cpu/team.h"
#include "cpu/transform.h"

namespace acfast::cpu {

template <class T>
class ModeSolver {
 public:
  ModeSolver(const Grid&, Team&);

  // Estimated cycles for a register of points.
  static double cost(const Grid&);

  // `system.u` may be `system.out`.
  void solve(const System<T>& system);

 private:
  static constexpr int bundle = Transform<T>::lanes;  // lines that are transformed together

  struct Scratch {
    Buffer<T> lines, work, plane, tile;
  };

  struct Arrays {
    T *lines, *work;  // a bundle of lines, and what its transform needs
    T* plane;         // in 3D, with rows `stride` apart
    Index stride;
  };

  Arrays scratch_for(Scratch&) const;

  // In 2D, a bundle of rows from `y` on. A layer holds one row's modes.
  void rows_forward(const System<T>&, Index y, Scratch&);
  void rows_inverse(const System<T>&, Index y, Scratch&);

  // In 3D, one plane. Its layer is indexed by a bundle of y modes, the x mode, and the place in the bundle.
  void plane_forward(const System<T>&, Index z, Scratch&);
  void plane_inverse(const System<T>&, Index z, Scratch&);

  template <bool Stiff>
  void recur(double alpha, Index first_tile, Index end_tile, Scratch&);

  Grid grid_;
  Team& team_;
  std::shared_ptr<const Transform<T>> along_x_, along_y_;
  Index layers_, modes_, layer_stride_;
  Buffer<T> storage_;
  T* spectrum_;
  std::vector<Scratch> scratch_;
};

}  // namespace acfast::cpu
