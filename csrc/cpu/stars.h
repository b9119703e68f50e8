// Walks a box of the grid with consecutive points in the lanes, and hands out their neighbourhoods.
#pragma once

#include "core/potential.h"
#include "core/stencil.h"
#include "cpu/pack.h"

namespace acfast::cpu {

struct Point {
  Index x, y, z;
};

// The points from `begin` up to `end` on each axis.
struct Box {
  Index begin[3], end[3];

  Index size(int a) const { return end[a] - begin[a]; }

  // Its points next to one wall, if it has any.
  Box on_wall(const Grid& grid, int a, Side side) const {
    const Index edge = grid.axis[a].edge(side);
    if (edge < begin[a] || edge >= end[a]) return {};
    Box face = *this;
    face.begin[a] = edge, face.end[a] = edge + 1;
    return face;
  }
};

// An array with contiguous rows, addressed by grid points from `origin` on.
template <class T>
struct View {
  T* data;
  Index row, plane;
  Point origin = {0, 0, 0};

  Index stride(int a) const { return a == 0 ? 1 : a == 1 ? row : plane; }
  ACFAST_INLINE T* operator[](Point p) const {
    return data + ((p.z - origin.z) * plane + (p.y - origin.y) * row - origin.x + p.x);
  }
};

template <class T>
View<T> view(const Grid& grid, T* member) {
  return {member, grid.axis[0].size, grid.axis[0].size * grid.axis[1].size};
}

// A member cut into boxes of a few thousand points, by its shape alone.
class Blocks {
 public:
  explicit Blocks(const Grid& grid) {
    Index room = 8192;
    for (int a = 0; a < 3; ++a) {
      size_[a] = grid.axis[a].size;
      step_[a] = std::min(size_[a], room);
      count_[a] = step_[a] == size_[a] ? 1 : divide_up(size_[a], step_[a]);
      room /= step_[a];
    }
  }

  Index count() const { return count_[0] * count_[1] * count_[2]; }

  Box operator[](Index i) const {
    Box box;
    for (int a = 0; a < 3; ++a) {
      box.begin[a] = count_[a] == 1 ? 0 : i % count_[a] * step_[a];
      box.end[a] = std::min(size_[a], box.begin[a] + step_[a]);
      if (count_[a] > 1) i /= count_[a];
    }
    return box;
  }

 private:
  Index size_[3], step_[3], count_[3];
};

// Calls `use(dimension, F)`.
template <class T, class Use>
ACFAST_INLINE void with_formulas(const Grid& grid, const Potential& potential, Use use) {
  with_dimension(grid, [&](auto D) { with_potential<T>(potential, [&](const auto F) { use(D, F); }); });
}

// Calls `visit(first point)` for each row of `box`.
template <class Visit>
ACFAST_INLINE void for_each_row(const Box box, Visit visit) {
  for (Index z = box.begin[2]; z < box.end[2]; ++z)
    for (Index y = box.begin[1]; y < box.end[1]; ++y) visit(Point{box.begin[0], y, z});
}

// Calls `visit(point, lanes)` for all of `box`, a pack at a time.
template <class T, class Visit>
ACFAST_INLINE void for_each_point(const Box box, Visit visit) {
  for_each_row(box, [&](Point p) ACFAST_LAMBDA {
    for_each_pack<T>(box.size(0),
                     [&](Index i, auto lanes) ACFAST_LAMBDA { visit(Point{p.x + i, p.y, p.z}, lanes); });
  });
}

// Calls `visit(point, star, lanes)` for all of `box`, a register at a time. A row that does not fill its last
// register steps back instead, so some points may come twice.
template <int D, class T, class Visit>
ACFAST_INLINE void for_each_star(const Grid& whole, const T* u, const Box box, Visit visit) {
  constexpr int W = width<T>;
  const Grid grid = whole;  // a copy, which the stores cannot alias
  const View<const T> field = view(grid, u);
  const Index stride[3] = {1, field.row, field.plane}, begin = box.begin[0], end = box.end[0];
  const Neighbour<T> before(grid.axis[0], begin, low), after(grid.axis[0], end - 1, high);
  // The processor follows a stream through memory, but not the parts of rows that a narrow box takes.
  const Index upcoming = D > 1 && box.size(0) < field.row ? field.row : 1024 / sizeof(T);

  for (Index z = box.begin[2]; z < box.end[2]; ++z) {
    for (Index y = box.begin[1]; y < box.end[1]; ++y) {
      const Index at[3] = {0, y, z};
      const T *const row = field[{0, y, z}], *below[D], *above[D];
      bool reflected = false;
      below[0] = row - 1, above[0] = row + 1;
      ACFAST_UNROLL
      for (int a = 1; a < D; ++a) {
        const Axis& axis = grid.axis[a];
        below[a] = row - stride[a], above[a] = row + stride[a];
        if (at[a] == axis.edge(low) || at[a] == axis.edge(high)) [[unlikely]] {
          below[a] = row + Neighbour<T>(axis, at[a], low).step * stride[a];
          above[a] = row + Neighbour<T>(axis, at[a], high).step * stride[a];
          reflected |= axis.sign() < 0;
        }
      }
      const auto run = [&](Index x, auto lanes, bool first, bool last, bool reflect) ACFAST_LAMBDA {
        Star<typename decltype(lanes)::V, D> star;
        star.centre = lanes.load(row + x);
        star.below[0] = first ? shift_up(star.centre, before(row + begin)) : lanes.load(below[0] + x);
        star.above[0] =
            last ? shift_down(star.centre, after(row + end - 1), lanes.count) : lanes.load(above[0] + x);
        ACFAST_UNROLL
        for (int a = 1; a < D; ++a) {
          const Axis& axis = grid.axis[a];
          star.below[a] = lanes.load(below[a] + x), star.above[a] = lanes.load(above[a] + x);
          if (reflect && at[a] == axis.edge(low)) star.below[a] = axis.ghost(low, star.below[a]);
          if (reflect && at[a] == axis.edge(high)) star.above[a] = axis.ghost(high, star.above[a]);
        }
        visit(Point{x, y, z}, star, lanes);
      };

      Index x = begin;
      if (reflected || end - begin <= W) [[unlikely]] {
        for (; x < end; x += W)
          run(x, Lanes<T>{int(std::min<Index>(W, end - x))}, x == begin, x + W >= end, true);
        continue;
      }
      run(x, Lanes<T>{}, true, false, false);
      for (x += W; x < end - 2 * W; x += 2 * W) {
        __builtin_prefetch(above[D - 1] + x + upcoming);
        run(x, DoubleLanes<T>{}, false, false, false);
      }
      if (x < end - W) run(x, Lanes<T>{}, false, false, false), x += W;
      run(end - W, Lanes<T>{W, int(x + W - end)}, false, true, false);
    }
  }
}

// Writes F'(u) + diffusion(u) on `box`.
template <int D, class T, class Formula>
ACFAST_INLINE void slope_plus_diffusion(const Grid& grid, const Formula F, const Diffusion<T, D> diffusion,
                                        const T* u, const Box& box, const View<T> out) {
  for_each_star<D>(grid, u, box, [=](Point p, const auto& star, auto lanes) ACFAST_LAMBDA {
    lanes.store(out[p], F.plus_slope(diffusion.laplacian(star), star.centre));
  });
}

}  // namespace acfast::cpu
