// How a member is transformed along all its axes: the inner ones slab by slab, while a slab is in the cache,
// and the outermost by bundles of columns.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "cpu/bundle.h"
#include "cpu/team.h"

namespace acfast::cpu {

// Consecutive points of a member.
struct Span {
  Index begin, size;
};

template <class T>
using Plans = std::array<AxisPlan<T>, 3>;

// Whether a bundle may take its lines from several layers. Large planes would not stay in the cache together.
inline bool joins_layers(const Grid& grid) {
  return grid.ndim == 2 || grid.axis[0].size * grid.axis[1].size <= 4096;
}

// In 2D and 3D. The lines of a bundle lie side by side along one other axis.
template <class T>
Plans<T> plans_for(const Grid& grid) {
  const Index nx = grid.axis[0].size, ny = grid.axis[1].size,
              planes = joins_layers(grid) ? grid.axis[2].size : 1;
  const Index at_hand[] = {std::max(ny, planes), std::max(nx, planes), nx * ny};
  Plans<T> plans;
  for (int a = 0; a < grid.ndim; ++a) plans[a] = {grid.axis[a], at_hand[a], a == 0};
  return plans;
}

// A transform costs this many times the light work by which a team is sized.
constexpr double transform_work = 4;

// The factor that makes a transform along all axes orthonormal.
template <class T>
T orthonormal(const Grid& grid) {
  return T(1 / std::sqrt(double(grid.points())));
}

// In 1D the lanes hold members, unless there are too few. Calls `visit(bundle, first member, count)`.
//
// Lines are transformed in pairs, and share their round-off. Between members of a batch, that would drown a
// small one. So only members whose sizes are finite and alike go together. `size(m)` measures one.
template <class T, class Size, class Visit>
void for_each_bundle(const Launch& launch, const Grid& grid, Size size, Visit visit) {
  constexpr int lanes = Bundle<T>::lanes;
  Watch watch(launch);
  Team team(watch, launch.threads, transform_work * double(launch.members * grid.points()));
  const AxisPlan<T> plan(grid.axis[0], launch.members, true);
  const Index capacity = plan.capacity();
  team.split(divide_up(launch.members, capacity), [&](int, Index begin, Index end) {
    Bundle<T> bundle(plan);
    for (Index m = begin * capacity; m < end * capacity; m += capacity) {
      const Index count = std::min(capacity, launch.members - m), half = lanes / 2;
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

// A slab is some whole layers: rows in 2D, and planes in 3D.
template <class T>
class Slabs {
  static constexpr int lanes = Bundle<T>::lanes;

 public:
  Slabs(const Grid& grid, const Plans<T>& plans, Team& team)
      : grid_(grid),
        team_(team),
        layer_(grid.points() / grid.axis[grid.ndim - 1].size),
        size_(layer_ * layers_in_a_slab(grid, plans)),
        bundles_(team.size()) {
    for (auto& along : bundles_)
      for (int a = 0; a < grid.ndim; ++a) along[a] = Bundle<T>(plans[a]);
  }

  Index count() const { return divide_up(grid_.points(), size_); }

  Layers<T> packed(const T* member) const { return {member, layer_}; }

  // Room for a member whose columns stay in the cache from their `load` to their `store`.
  Layers<T> spare() {
    const Index stride = layer_ < 4 * lanes ? layer_ : odd_lines<T>(layer_);
    return {spare_.reserve(stride * (grid_.points() / layer_)), stride};
  }

  // Calls `visit(thread, number, span)` for each slab. Mirror images, which may share their weights, follow
  // each other.
  template <class Visit>
  void for_each(Visit visit) {
    team_.split(count(), [&](int thread, Index begin, Index end) {
      for (Index turn = begin; turn < end; ++turn) {
        const Index i = folded(turn, count());
        visit(thread, i, Span{i * size_, std::min(size_, grid_.points() - i * size_)});
      }
    });
  }

  // Transforms a slab along the inner axes. `from` may be `to`.
  ACFAST_NOINLINE void transform(int thread, Layers<T> from, Layers<T> to, Span span, Space space) {
    const Index nx = grid_.axis[0].size, ny = layer_ / nx, first = span.begin / layer_,
                layers = span.size / layer_;
    from.first += first * from.stride, to.first += first * to.stride;
    transform_lines(bundles_[thread][0], from, to, layers, {1, nx, ny}, space);
    if (grid_.ndim == 3) transform_lines(bundles_[thread][1], to, to, layers, {nx, 1, nx}, space);
  }

  // Calls `change(bundle, first column, count)` on all lines along the outermost axis, which it takes `from`
  // one space `to` another. Without that, they are only read.
  template <class Change>
  void across(Layers<T> member, Space from, std::optional<Space> to, Change change) {
    const int outermost = grid_.ndim - 1;
    const Index capacity = bundles_[0][outermost].capacity();
    team_.split(divide_up(layer_, capacity), [&](int thread, Index begin, Index end) {
      Bundle<T>& bundle = bundles_[thread][outermost];
      for (Index x = begin * capacity; x < end * capacity; x += capacity) {
        const Index count = std::min(capacity, layer_ - x);
        bundle.load(member.columns(x, count), from);
        change(bundle, x, count);
        if (to) bundle.store(member.columns(x, count), *to);
      }
    });
    team_.progress(grid_.points());
  }

 private:
  // The lines along an inner axis in one layer, as in a `LineSet`.
  struct InLayer {
    Index stride, apart, count;
  };

  // Enough to fill the bundles of both inner axes, and to be worth a visit.
  static Index layers_in_a_slab(const Grid& grid, const Plans<T>& plans) {
    constexpr Index fewest_points = 512;
    const Index nx = grid.axis[0].size, ny = grid.ndim == 3 ? grid.axis[1].size : 1;
    const bool filled = 2 * ny > plans[0].capacity() && (grid.ndim == 2 || 2 * nx > plans[1].capacity());
    return round_up(divide_up(fewest_points, nx * ny), filled || !joins_layers(grid) ? 1 : lanes);
  }

  // A bundle takes lines from one layer or, if that would leave half of it empty, one line from each layer.
  static void transform_lines(Bundle<T>& bundle, Layers<T> from, Layers<T> to, Index layers, InLayer lines,
                              Space space) {
    const Index capacity = bundle.capacity();
    const bool within = 2 * lines.count > capacity || lines.count >= layers;
    const Index sets = within ? layers : lines.count, in_a_set = within ? lines.count : layers;
    for (Index set = 0; set < sets; ++set) {
      for (Index i = 0; i < in_a_set; i += capacity) {
        const auto in = [&](Layers<T> slab) {
          const Index layer = within ? set : i, line = within ? i : set;
          return LineSet<T>{slab.first + layer * slab.stride + line * lines.apart, lines.stride,
                            within ? lines.apart : slab.stride, std::min(capacity, in_a_set - i)};
        };
        bundle.load(in(from), other(space));
        bundle.transform(space);
        bundle.store(in(to), space);
      }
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
