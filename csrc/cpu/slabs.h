// How a member is transformed along all its axes: the inner ones slab by slab, while a slab is in the cache,
// and the outermost by bundles of columns.
#pragma once

#include <array>
#include <vector>

#include "cpu/bundle.h"
#include "cpu/lone_line.h"
#include "cpu/team.h"

namespace acfast::cpu {

// Consecutive points of a member.
struct Span {
  Index begin, size;
};

template <class T>
using Plans = std::array<std::shared_ptr<const Transform<T>>, 3>;

template <class T>
Plans<T> plans_for(const Grid& grid) {
  Plans<T> plans;
  for (int a = 0; a < grid.ndim; ++a) plans[a] = Transform<T>::along(grid.axis[a]);
  return plans;
}

// A transform costs this many times the light work by which a team is sized.
constexpr double transform_work = 4;

// The factor that makes a transform along all axes orthonormal.
template <class T>
T orthonormal(const Grid& grid) {
  return T(1 / std::sqrt(double(grid.points())));
}

// In 1D the lanes hold members, unless there are too few. Calls `visit(bundle or lone line, first member,
// count)`.
//
// Lines are transformed in pairs, and share their round-off. Between members of a batch, that would drown a
// small one. So only members whose sizes are finite and alike go together. `size(m)` measures one.
template <class T, class Size, class Visit>
void for_each_bundle(const Launch& launch, const Grid& grid, Size size, Visit visit) {
  constexpr int lanes = Bundle<T>::lanes;
  Watch watch(launch);
  Team team(watch, launch.threads, transform_work * double(launch.members * grid.points()));
  if (LoneLine<T>::suits(grid.points(), launch.members)) {
    const auto plan = cached_plan<typename LoneLine<T>::Plan>(grid.axis[0]);
    return team.split(launch.members, [&](int, Index begin, Index end) {
      LoneLine<T> line(*plan);
      for (Index m = begin; m < end; ++m) visit(line, m, 1);
    });
  }
  const Plans<T> plans = plans_for<T>(grid);
  team.split(divide_up(launch.members, lanes), [&](int, Index begin, Index end) {
    Bundle<T> bundle(*plans[0], grid.points());
    for (Index m = begin * lanes; m < end * lanes; m += lanes) {
      const Index count = std::min<Index>(lanes, launch.members - m), half = lanes / 2;
      bool alike = true;
      for (Index k = 0; k < half && count > half; ++k) {
        const double a = size(m + k), b = size(m + std::min(k + half, count - 1));
        alike &= a < 64 * b && b < 64 * a;
      }
      const Index together = alike && count > half ? lanes : half;
      for (Index k = 0; k < count; k += together) visit(bundle, m + k, std::min(together, count - k));
    }
  });
}

// A member, whose layers along the outermost axis are `stride` apart.
template <class T>
struct Layers {
  const T* first;
  Index stride;

  LineSet<T> columns(Index x, Index count) const { return {first + x, stride, 1, count}; }
};

// A slab is a bundle of rows in 2D, and a plane in 3D.
template <class T>
class Slabs {
  static constexpr int lanes = Bundle<T>::lanes;

 public:
  Slabs(const Grid& grid, const Plans<T>& plans, Team& team)
      : grid_(grid),
        team_(team),
        layer_(grid.points() / grid.axis[grid.ndim - 1].size),
        size_(grid.ndim == 3 ? layer_ : layer_ * lanes),
        bundles_(team.size()) {
    for (auto& along : bundles_)
      for (int a = 0; a < grid.ndim; ++a) along[a] = Bundle<T>(*plans[a], grid.axis[a].size);
  }

  Index count() const { return divide_up(grid_.points(), size_); }

  Layers<T> packed(const T* member) const { return {member, layer_}; }

  // Room for a member whose columns stay in the cache from their `load` to their `store`.
  Layers<T> spare() {
    const Index stride = layer_ < 4 * lanes ? layer_ : odd_lines<T>(layer_);
    return {spare_.reserve(stride * (grid_.points() / layer_)), stride};
  }

  // Calls `visit(thread, number, span)` for each slab.
  template <class Visit>
  void for_each(Visit visit) {
    team_.split(count(), [&](int thread, Index begin, Index end) {
      for (Index i = begin; i < end; ++i)
        visit(thread, i, Span{i * size_, std::min(size_, grid_.points() - i * size_)});
    });
  }

  // Transforms a slab along the inner axes. `from` may be `to`.
  ACFAST_NOINLINE void transform(int thread, Layers<T> from, Layers<T> to, Span span, Space space) {
    const Index nx = grid_.axis[0].size, rows = span.size / nx, layer = span.begin / layer_;
    const bool plane = grid_.ndim == 3;
    const auto slab = [=](Layers<T> member) {
      return Layers<T>{member.first + layer * member.stride, plane ? nx : member.stride};
    };
    from = slab(from), to = slab(to);
    Bundle<T>&along_x = bundles_[thread][0], &along_y = bundles_[thread][1];
    for (Index y = 0; y < rows; y += lanes) {
      const Index count = std::min<Index>(lanes, rows - y);
      along_x.load({from.first + y * from.stride, 1, from.stride, count}, other(space));
      along_x.transform(space);
      along_x.store({to.first + y * to.stride, 1, to.stride, count}, space);
    }
    if (plane)
      columns(along_y, to, 0, nx, other(space), space,
              [=](Bundle<T>& b, Index, Index) { b.transform(space); });
  }

  // Calls `change(bundle, first column, count)` on all lines along the outermost axis, which it takes `from`
  // one space `to` another.
  template <class Change>
  void across(Layers<T> member, Space from, Space to, Change change) {
    team_.split(divide_up(layer_, lanes), [&](int thread, Index begin, Index end) {
      columns(bundles_[thread][grid_.ndim - 1], member, begin * lanes, std::min(end * lanes, layer_), from,
              to, change);
    });
    team_.progress(grid_.points());
  }

 private:
  template <class Change>
  static void columns(Bundle<T>& bundle, Layers<T> data, Index begin, Index end, Space from, Space to,
                      Change change) {
    for (Index x = begin; x < end; x += lanes) {
      const Index count = std::min<Index>(lanes, end - x);
      bundle.load(data.columns(x, count), from);
      change(bundle, x, count);
      bundle.store(data.columns(x, count), to);
    }
  }

  Grid grid_;
  Team& team_;
  Index layer_, size_;
  Buffer<T> spare_;
  std::vector<std::array<Bundle<T>, 3>> bundles_;
};

// In 2D and 3D. Calls `visit(slabs, member)`.
template <class T, class Visit>
void for_each_member(const Launch& launch, const Grid& grid, Visit visit) {
  const Plans<T> plans = plans_for<T>(grid);
  const double work = transform_work * double(grid.points());
  Watch watch(launch);
  Team(watch, launch.threads, work * double(launch.members))
      .share(launch.members, work, [&](Team& team, Index begin, Index end) {
        Slabs<T> slabs(grid, plans, team);
        for (Index m = begin; m < end; ++m) visit(slabs, m);
      });
}

}  // namespace acfast::cpu
