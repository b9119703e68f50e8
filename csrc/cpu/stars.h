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

// Rows of a box that find their neighbours in the same way: all but those at the ends of the y axis.
template <int D, class T>
class Band {
  static constexpr int W = width<T>;

 public:
  ACFAST_INLINE Band(const Grid& grid, const Box& box, Index y, Index z)
      : begin_(box.begin[0]), end_(box.end[0]) {
    const Index nx = grid.axis[0].size, at[3] = {begin_, y, z}, stride[3] = {1, nx, nx * grid.axis[1].size};
    ACFAST_UNROLL
    for (int a = 0; a < D; ++a) {
      below_[a] = {grid.axis[a], at[a], low}, above_[a] = {grid.axis[a], a == 0 ? end_ - 1 : at[a], high};
      below_[a].step *= stride[a], above_[a].step *= stride[a];
      plain_ &= a == 0 || below_[a].sign + above_[a].sign > 1;
    }
    // The processor follows a stream through memory, but not the parts of rows that a narrow box takes.
    upcoming_ = D > 1 && end_ - begin_ < nx ? nx : 1024 / sizeof(T);
  }

  // Whether its rows are longer than a register, and touch no Dirichlet wall with their sides.
  ACFAST_INLINE bool plain() const { return plain_ && end_ - begin_ > W; }

  // Calls `visit(x, star, lanes)` along a row. If it does not fill its last register, it steps back instead.
  template <class Visit>
  ACFAST_INLINE void walk_plain(const T* row, Visit visit) const {
    Index x = begin_;
    visit(x, star(row, x, Lanes<T>{}, true, false), Lanes<T>{});
    for (x += W; x < end_ - 2 * W; x += 2 * W) {
      __builtin_prefetch(row + (D > 1 ? above_[D - 1].step : 0) + x + upcoming_);
      visit(x, star(row, x, DoubleLanes<T>{}, false, false), DoubleLanes<T>{});
    }
    if (x < end_ - W) visit(x, star(row, x, Lanes<T>{}, false, false), Lanes<T>{}), x += W;
    const Lanes<T> rest{W, int(x + W - end_)};
    visit(end_ - W, star(row, end_ - W, rest, false, true), rest);
  }

  // Takes several `rows` as one, with x running on past their ends. They must be whole, and lie between
  // others.
  template <class Visit>
  ACFAST_INLINE void walk_any(const T* row, Index rows, Visit visit) const {
    using V = Pack<T>;
    const Index length = end_ - begin_, end = begin_ + rows * length;
    const bool joined = rows > 1;
    const T n = T(length), advance = joined ? T(W % length) : 0;
    V place = V::index();  // of each lane in its row
    for (Index wrapped = length; joined && wrapped < W; wrapped += length)
      place = select(place < n, place, place - n);
    for (Index x = begin_; x < end; x += W) {
      const Lanes<T> lanes{int(std::min<Index>(W, end - x))};
      auto u = star(row, x, lanes, !joined && x == begin_, !joined && x + W >= end);
      if (joined) {
        u.below[0] = select(place < T(1), below_[0].from(lanes.load(row + x + below_[0].step)), u.below[0]);
        u.above[0] = select(place < n - 1, u.above[0], above_[0].from(lanes.load(row + x + above_[0].step)));
        place = select(place + advance < n, place + advance, place + (advance - n));
      }
      ACFAST_UNROLL
      for (int a = 1; a < D; ++a)
        u.below[a] = below_[a].from(u.below[a]), u.above[a] = above_[a].from(u.above[a]);
      visit(x, u, lanes);
    }
  }

 private:
  // Without the ghost rule's sign and offset, except along the row.
  template <class L>
  ACFAST_INLINE Star<typename L::V, D> star(const T* row, Index x, L lanes, bool first, bool last) const {
    const T* const point = row + x;
    Star<typename L::V, D> star;
    star.centre = lanes.load(point);
    star.below[0] = first ? shift_up(star.centre, below_[0](row + begin_)) : lanes.load(point - 1);
    star.above[0] =
        last ? shift_down(star.centre, above_[0](row + end_ - 1), lanes.count) : lanes.load(point + 1);
    ACFAST_UNROLL
    for (int a = 1; a < D; ++a)
      star.below[a] = lanes.load(point + below_[a].step), star.above[a] = lanes.load(point + above_[a].step);
    return star;
  }

  Index begin_, end_, upcoming_;
  Neighbour<T> below_[D], above_[D];
  bool plain_ = true;
};

// Calls `visit(point, star, lanes)` for all of `box`, a pack at a time. Some points may come twice. If all
// that `visit` addresses is `packed` like u, a pack may take its points from several short rows.
template <int D, class T, class Visit>
ACFAST_INLINE void for_each_star(const Grid& grid, const T* u, const Box box, Visit visit,
                                 bool packed = true) {
  const Index nx = grid.axis[0].size, ny = grid.axis[1].size;
  const bool joins = D > 1 && packed && nx <= width<T> && box.size(0) == nx;
  for (Index z = box.begin[2]; z < box.end[2]; ++z) {
    for (Index y = box.begin[1]; y < box.end[1];) {
      Band<D, T> band(grid, box, y, z);
      const Index end = y == 0 || y == ny - 1 ? y + 1 : std::min(box.end[1], ny - 1);
      const auto in_row = [&](Index x, const auto& star, auto lanes)
                              ACFAST_LAMBDA { visit(Point{x, y, z}, star, lanes); };
      const T* row = u + (z * ny + y) * nx;
      if (band.plain())
        for (; y < end; ++y, row += nx) band.walk_plain(row, in_row);
      else
        for (const Index rows = joins ? end - y : 1; y < end; y += rows, row += nx)
          band.walk_any(row, rows, in_row);
    }
  }
}

// Writes F'(u) + diffusion(u) on `box`.
template <int D, class T, class Form>
ACFAST_INLINE void reaction_plus_diffusion(const Grid& grid, const Form F, const Diffusion<T, D> diffusion,
                                           const T* u, const Box& box, const View<T> out) {
  for_each_star<D>(
      grid, u, box,
      [=](Point p, const auto& star, auto lanes)
          ACFAST_LAMBDA { lanes.store(out[p], F.plus_derivative(diffusion.laplacian(star), star.centre)); },
      out.row == grid.axis[0].size);
}

}  // namespace acfast::cpu
