#include "cpu/sweeps.h"

#include "cpu/patches.h"
#include "cpu/transpose.h"

namespace acfast::cpu {

namespace {

// In both kinds of sweep, the stages follow one another through a patch a band at a time and a layer
// apart, and so meet their data while it is still in L1.
constexpr Index band_bytes = 14000;

// `formula` on the register at index j of `x`, whose left neighbours lie `left` further on, and right ones
// `right`.
template <int D, class V, class T>
ACFAST_INLINE V apply(const Sweep<T, D>& formula, const T* b, const T* x, Index j, Index left, Index right,
                      Index row, Index plane = 0) {
  const Index stride[3] = {0, row, plane};
  Star<V, D> star;
  star.below[0] = V::load(x + left + j), star.above[0] = V::load(x + right + j);
  ACFAST_UNROLL
  for (int a = 1; a < D; ++a)
    star.below[a] = V::load(x - stride[a] + j), star.above[a] = V::load(x + stride[a] + j);
  return formula(V::load(b + j), star);
}

// Sweeps of all points, over the patch as one flat array. Each writes a layer over the one below it, which
// no later point reads, so one array serves them all.
template <int D, class T>
void sweep_all(const System<T>& system, const SemiIteration& polynomial, const Patches<T>& patches,
               const Box& core, T* scratch) {
  const int sweeps = polynomial.sweeps;
  const Index row = patches.stride[1], plane = patches.stride[2], layer = patches.stride[D - 1];
  const Index extent = (core.size(D - 1) + 2 * sweeps) * layer + width<T>;
  T *const b = scratch, *const x = scratch + patches.room();
  const View<T> on_grid =
      patches.view(b + round_up(patches.lead, width<T>) - patches.lead, core);  // aligns the core
  fill(system, core, sweeps, on_grid);

  const auto input = [=](int n) { return n == 0 ? b : x - n * layer; };  // of sweep n, indexed like b
  const Index band = round_up(band_bytes / 4 / sizeof(T), layer);
  for (Index front = layer; front < extent; front += band) {
    for (int n = 0; n < sweeps - 1; ++n) {
      const Sweep<T, D> formula(polynomial, n);
      const Index margin = (n + 1) * layer, end = std::min(front + band - n * layer, extent - margin);
      T *const from = input(n), *const to = input(n + 1);
      _Pragma("GCC unroll 2") for (Index j = std::max(front - n * layer, margin); j < end; j += width<T>)
          apply<D, Pack<T>>(formula, b, from, j, -1, 1, row, plane)
              .store(to + j);
    }
  }

  const Sweep<T, D> formula(polynomial, sweeps - 1);
  const T* const last = input(sweeps - 1);
  for_each_row(core, [&](Point first) ACFAST_LAMBDA {
    system.finish_row(first, core.size(0), [&, j = on_grid[first] - b](Index i, auto lanes) ACFAST_LAMBDA {
      return apply<D, typename decltype(lanes)::V>(formula, b + j, last + j, i, -1, 1, row, plane);
    });
  });
}

// Sweeps of one colour at a time, in 2D. Each row keeps its even points before its odd ones, so that a colour
// is half a row. The stages are out of line, where their loops have the registers to themselves.
template <class T>
class ColourSweeps {
  using V = Pack<T>;
  static constexpr int W = width<T>;

 public:
  ColourSweeps(const Patches<T>& patches, const Box& core, T* scratch)
      : core_(core),
        halo_(patches.halo),
        half_(patches.stride[1] / 2),
        given_(patches.view(scratch + 2 * patches.stride[1], core)),
        b_(scratch + patches.stride[1]),
        x_(b_ + patches.room()) {}

  void solve(const System<T>& system, const SemiIteration& polynomial) const {
    fill(system, core_, halo_, given_);
    const Index band = std::max<Index>(1, band_bytes / Index(2 * half_ * sizeof(T)));
    for (Index front = core_.begin[1] - halo_; front < core_.end[1] + halo_; front += band) {
      separate(rows(front, band, halo_));
      for (int n = 0; n < halo_ - 1; ++n)
        sweep({polynomial, n}, rows(front - 1 - n, band, halo_ - 1 - n), (halo_ - n) % 2, n == 0 ? b_ : x_);
      finish(system, {polynomial, halo_ - 1}, rows(front - halo_, band, 0));
    }
  }

 private:
  struct Rows {
    Index begin, end;
  };

  // Those of `count` rows from `first` on that lie within `margin` of the core.
  Rows rows(Index first, Index count, Index margin) const {
    return {std::max(first, core_.begin[1] - margin), std::min(first + count, core_.end[1] + margin)};
  }

  Index offset(Index y) const { return (y - given_.origin.y) * 2 * half_; }

  // Each row of `b_` takes the place of the row of `given_` before it.
  ACFAST_NOINLINE void separate(Rows rows) const {
    const Index half = half_;
    const T* from = given_.data + offset(rows.begin);
    for (T *to = b_ + offset(rows.begin), *const end = b_ + offset(rows.end); to < end; to += half) {
      for (const T* const row_end = to + half; to != row_end; to += W, from += 2 * W) {
        const auto x = unzip<T>(Pack<T, 2 * W>::load(from));
        *reinterpret_cast<Register<T>*>(to) = x.part[0];
        *reinterpret_cast<Register<T>*>(to + half) = x.part[1];
      }
    }
  }

  // Updates the points whose x + y has the parity `colour`.
  ACFAST_NOINLINE void sweep(const Sweep<T, 2> formula, Rows rows, int colour, const T* from) const {
    const Index half = half_;
    T *const b = b_, *const x = x_;
    for (Index odd = 0; odd < 2; ++odd) {
      const Index y = rows.begin + ((rows.begin + colour + odd) & 1), left = odd ? -half : half - 1;
      for (Index j = offset(y) + odd * half, end = offset(rows.end); j < end; j += 3 * half)
        for (const Index row_end = j + half; j != row_end; j += W)
          apply<2, V>(formula, b, from, j, left, left + 1, 2 * half).store(x + j);
    }
  }

  // The last sweep left colour 0.
  ACFAST_NOINLINE void finish(const System<T>& system, const Sweep<T, 2> equation, Rows rows) const {
    const Index half = half_, lead = (core_.begin[0] - given_.origin.x) / 2;
    for (Index y = rows.begin; y < rows.end; ++y) {
      const T *const b = b_ + offset(y) + lead, *const x = x_ + offset(y) + lead;
      const auto finish_row = [&](auto odd) ACFAST_LAMBDA {
        system.finish_row({core_.begin[0], y, 0}, core_.size(0), [&](Index i, auto lanes) ACFAST_LAMBDA {
          using Result = typename decltype(lanes)::V;
          const Index j = i >> 1, left = odd ? -half : half - 1;
          const V known = V::load(x + j + (odd ? 0 : half));
          const V found = apply<2, V>(equation, b, x, j + (odd ? half : 0), left, left + 1, 2 * half);
          return odd ? zip<Result>(known, found) : zip<Result>(found, known);
        });
      };
      y % 2 ? finish_row(std::false_type{}) : finish_row(std::true_type{});
    }
  }

  Box core_;
  int halo_;
  Index half_;
  View<T> given_;
  T *b_, *x_;
};

// Separating the colours costs about what it saves on four sweeps. In 3D, that many lose to transforms.
bool by_colour(const Grid& grid, int sweeps) { return grid.ndim == 2 && sweeps > 4; }

template <class T>
Patches<T> patches_for(const Grid& grid, int sweeps, int threads) {
  const bool coloured = by_colour(grid, sweeps);
  return {grid, sweeps + coloured, (coloured ? 2 : 1) * width<T>, threads};
}

}  // namespace

template <class T>
double SweepSolver<T>::cost(const Grid& grid, int sweeps) {
  const Patches<T> patches = patches_for<T>(grid, sweeps, 1);
  double swept = double(patches.stride[1]) / double(patches.core[0]);
  for (int a = 1; a < grid.ndim; ++a)
    swept *= 1 + (a == patches.outer ? 1.0 : 2.0) * patches.halo / double(patches.core[a]);
  return swept * (by_colour(grid, sweeps) ? 15 + 1.9 * sweeps
                  : grid.ndim == 2        ? 10 + 3.3 * sweeps
                                          : 12 + 5.0 * sweeps);
}

template <class T>
void SweepSolver<T>::solve(const System<T>& system, int sweeps) {
  const SemiIteration polynomial(system.grid, system.alpha, sweeps);
  const Patches<T> patches = patches_for<T>(system.grid, sweeps, team_.size());
  team_.split(patches.total(), [&](int thread, Index begin, Index end) {
    T* const scratch = scratch_[thread].reserve(2 * patches.room());
    for (Index i = begin; i < end; ++i) {
      if (by_colour(system.grid, sweeps))
        ColourSweeps<T>(patches, patches[i], scratch).solve(system, polynomial);
      else
        (patches.outer == 1 ? sweep_all<2, T> : sweep_all<3, T>)(system, polynomial, patches, patches[i],
                                                                 scratch);
    }
  });
}

template class SweepSolver<float>;
template class SweepSolver<double>;

}  // namespace acfast::cpu
