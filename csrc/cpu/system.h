// One step of one member in 2D or 3D, as the linear system of `core/method.h`.
#pragma once

#include "core/method.h"
#include "cpu/stars.h"

namespace acfast::cpu {

template <class T>
struct System {
  const Grid& grid;
  const Potential& potential;
  double alpha, dt;
  bool incremental;
  const T* u;
  T* out;

  void right_hand_side(const Box& box, View<T> b) const;

  // Writes the new u on n points from `first`, given x as `solution(i, lanes)`.
  template <class Solution>
  ACFAST_INLINE void finish_row(Point first, Index n, Solution solution) const {
    const T* const from = view(grid, u)[first];
    T* const to = view(grid, out)[first];
    const Index row = grid.axis[0].size;
    const bool add = incremental;
    for_each_pack<T>(n, [&](Index i, auto lanes) ACFAST_LAMBDA {
      const auto x = solution(i, lanes);
      __builtin_prefetch(to + row + i, 1);
      lanes.store(to + i, add ? lanes.load(from + i) + x : x);
    });
  }

  // The same on a box, from an array whose rows may be read past their ends.
  void finish(const Box& box, View<const T> x) const;
};

}  // namespace acfast::cpu
