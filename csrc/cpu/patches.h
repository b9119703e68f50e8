// Cache-sized patches of a grid, each with a halo that is filled by the ghost rule where it leaves the grid.
#pragma once

#include "cpu/system.h"

namespace acfast::cpu {

// How a member is cut. Only the cuts across the outermost axis depend on the threads, and those do not change
// how any point is computed.
template <class T>
struct Patches {
  int halo, lead, outer;  // `lead` is the halo of a row, which starts at an even x
  Index size[3], core[3] = {1, 1, 1}, count[3] = {1, 1, 1}, stride[3];

  Patches(const Grid& grid, int halo, int row_multiple, int threads)
      : halo(halo), lead(halo + halo % 2), outer(grid.ndim - 1) {
    // In 2D a whole patch is to fit in L2, and in 3D the planes that the sweeps are working on.
    const Index row_bytes = outer == 1 ? 2560 : 1280, plane_bytes = (outer == 1 ? 160 : 32) * 1024,
                planes = 64;
    for (int a = 0; a < 3; ++a) size[a] = grid.axis[a].size;
    cut(0, row_bytes / sizeof(T), 2 * width<T>);
    stride[0] = 1, stride[1] = round_up(core[0] + 2 * lead, row_multiple);
    cut(1, std::max<Index>(plane_bytes / Index(sizeof(T) * stride[1]), 4 * halo));
    if (outer == 2) cut(2, planes);
    if (total() % threads) cut(outer, divide_up(size[outer], round_up(count[outer], threads)));
    stride[2] = stride[1] * (core[1] + 2 * halo);
  }

  Index total() const { return count[0] * count[1] * count[2]; }

  // Elements in an array for any patch, with some to spare at each end.
  Index room() const { return (core[outer] + 2 * halo + 2) * stride[outer] + 4 * width<T>; }

  Box operator[](Index i) const {
    Box box;
    for (int a = 0; a < 3; i /= count[a++]) {
      box.begin[a] = i % count[a] * core[a];
      box.end[a] = std::min(size[a], box.begin[a] + core[a]);
    }
    return box;
  }

  View<T> view(T* array, const Box& box) const {
    const Point origin{box.begin[0] - lead, box.begin[1] - halo, box.begin[2] - (outer == 2 ? halo : 0)};
    return {array, stride[1], stride[2], origin};
  }

 private:
  void cut(int a, Index most, Index multiple = 1) {
    core[a] = std::min(size[a], round_up(divide_up(size[a], divide_up(size[a], most)), multiple));
    count[a] = divide_up(size[a], core[a]);
  }
};

// Writes the right-hand side on `box`, which may reach around periodic axes from axis `a` down.
template <class T>
void fill_around(const System<T>& system, const Box& box, View<T> b, int a) {
  if (a < 0) return system.right_hand_side(box, b);
  const Axis& axis = system.grid.axis[a];
  for (Index i = box.begin[a]; i < box.end[a];) {
    Box part = box;
    part.begin[a] = axis.image(i).index;
    part.end[a] = std::min(axis.size, part.begin[a] + box.end[a] - i);
    View<T> shifted = b;
    shifted.data += (i - part.begin[a]) * b.stride(a);
    fill_around(system, part, shifted, a - 1);
    i += part.size(a);
  }
}

// Writes it on `core` and its halo. Where the halo repeats points of the patch, it is copied from them.
template <class T>
void fill(const System<T>& system, const Box& core, int halo, View<T> b) {
  const Grid& grid = system.grid;
  Box known = core;
  for (int a = 0; a < grid.ndim; ++a) {
    const bool wraps = grid.axis[a].periodic() && core.size(a) < grid.axis[a].size;
    known.begin[a] = wraps ? core.begin[a] - halo : std::max<Index>(core.begin[a] - halo, 0);
    known.end[a] = wraps ? core.end[a] + halo : std::min(core.end[a] + halo, grid.axis[a].size);
  }
  fill_around(system, known, b, grid.ndim - 1);

  for (int a = 0; a < grid.ndim; ++a) {
    const auto copy_layer = [&](Index i) {
      const Image image = grid.axis[a].image(i);
      const Index away = (image.index - i) * b.stride(a);
      const T sign = T(image.sign);
      Box layer = known;
      layer.begin[a] = i, layer.end[a] = i + 1;
      if (a == 0) return for_each_row(layer, [=](Point p) ACFAST_LAMBDA { *b[p] = sign * b[p][away]; });
      for_each_point<T>(layer, [=](Point p, auto lanes)
                                   ACFAST_LAMBDA { lanes.store(b[p], sign * lanes.load(b[p] + away)); });
    };
    for (Index i = core.begin[a] - halo; i < known.begin[a]; ++i) copy_layer(i);
    for (Index i = known.end[a]; i < core.end[a] + halo; ++i) copy_layer(i);
    known.begin[a] = core.begin[a] - halo, known.end[a] = core.end[a] + halo;
  }
}

}  // namespace acfast::cpu
