// Walks all members of a field, and hands each point's neighbourhood to a job that writes or sums something.
//
// A thread takes a column: a run of points along x, repeated over a few layers of the outermost axis, whose
// neighbours it then finds in L1. A job has `job.template member<D>(m)`, which gives the function that takes
// (site, star) for the points of member m.
#pragma once

#include <algorithm>
#include <initializer_list>

#include "core/stencil.h"
#include "cuda/run.h"
#include "cuda/runtime.h"

namespace acfast::cuda {

// A point's coordinates, and its offset within its member.
struct Site {
  Index at[3], offset;
};

template <int D, class V, class T>
ACFAST_INLINE Star<V, D> star_at(const Grid& grid, const T* member, const Site& site) {
  constexpr int N = V::length;
  const T* const point = member + site.offset;
  Star<V, D> star;
  star.centre = V::load(point);
  star.below[0].at[0] = Neighbour<T>(grid.axis[0], site.at[0], low)(point);
  star.above[0].at[N - 1] = Neighbour<T>(grid.axis[0], site.at[0] + N - 1, high)(point + N - 1);
  ACFAST_UNROLL
  for (int i = 1; i < N; ++i)
    star.below[0].at[i] = star.centre.at[i - 1], star.above[0].at[i - 1] = star.centre.at[i];
  Index stride = grid.axis[0].size;
  ACFAST_UNROLL
  for (int a = 1; a < D; ++a) {
    const Neighbour<T> below(grid.axis[a], site.at[a], low), above(grid.axis[a], site.at[a], high);
    star.below[a] = below.from(V::load(point + below.step * stride));
    star.above[a] = above.from(V::load(point + above.step * stride));
    stride *= grid.axis[a].size;
  }
  return star;
}

// The columns of a member, for runs of N points.
template <int D, int N>
struct Columns {
  static constexpr int depth = D == 1 ? 1 : 4;
  Grid grid;
  Index runs, count;

  explicit Columns(const Grid& grid) : grid(grid), runs(grid.axis[0].size / N) {
    count = runs * (D == 3 ? grid.axis[1].size : 1) * (D == 1 ? 1 : divide_up(grid.axis[D - 1].size, depth));
  }

  template <class T, class Visit>
  ACFAST_INLINE void walk(const T* member, Index column, Visit visit) const {
    const Index nx = grid.axis[0].size, ny = grid.axis[1].size, rest = D == 1 ? 0 : column / runs;
    Site site{{(column - rest * runs) * N, D == 3 ? rest % ny : rest * depth, D == 3 ? rest / ny * depth : 0},
              0};
    site.offset = (site.at[2] * ny + site.at[1]) * nx + site.at[0];
    for (int i = 0; i < depth && site.at[D - 1] < grid.axis[D - 1].size; ++i) {
      visit(site, star_at<D, Run<T, N>>(grid, member, site));
      ++site.at[D - 1], site.offset += D == 3 ? nx * ny : nx;
    }
  }
};

constexpr int block_size = 256;

template <class T, int D, int N, class Job>
__global__ void __launch_bounds__(block_size, 2)
    map_kernel(const __grid_constant__ Columns<D, N> columns, Index members, Field<const T> u,
               const __grid_constant__ Job job) {
  const Index thread = global_thread(), m = thread / columns.count;
  if (m < members) columns.walk(u[m], thread - m * columns.count, job.template member<D>(m));
}

__device__ inline double warp_sum(double x) {
  for (int distance = warp / 2; distance > 0; distance /= 2) x += __shfl_xor_sync(all_lanes, x, distance);
  return x;
}

// Each warp sums one share of a member's columns.
template <class T, int D, int N, class Job>
__global__ void __launch_bounds__(block_size, 2)
    sum_kernel(const __grid_constant__ Columns<D, N> columns, Index members, Index shares, Field<const T> u,
               const __grid_constant__ Job job, double* sums) {
  const Index share = global_thread() / warp, m = share / shares;
  if (m >= members) return;
  const auto term = job.template member<D>(m);
  double sum = 0;
  for (Index column = global_thread() - m * shares * warp; column < columns.count; column += shares * warp) {
    T part = 0;
    columns.walk(u[m], column, [&](const Site& site, const auto& star) { part += term(site, star); });
    sum += part;
  }
  sum = warp_sum(sum);
  if (threadIdx.x % warp == 0) sums[share] = sum;
}

// Each warp sums a member's shares, in an order that depends on the shapes alone.
template <class Out>
__global__ void total_kernel(const double* sums, Index members, Index shares, double scale, bool add,
                             Field<Out> out) {
  const Index m = global_thread() / warp;
  if (m >= members) return;
  double sum = 0;
  for (Index i = threadIdx.x % warp; i < shares; i += warp) sum += sums[m * shares + i];
  sum = scale * warp_sum(sum);
  if (threadIdx.x % warp == 0) *out[m] = Out(add ? *out[m] + sum : sum);
}

template <class T>
class Walker {
  static constexpr int wide = 16 / sizeof(T);
  static constexpr Index group = 128;  // shares that one warp adds up

 public:
  Walker(Device& device, const Grid& grid, Index members) : device_(device), grid_(grid), members_(members) {}

  // `others` are the fields that the job itself reads or writes in runs.
  template <class Job>
  void map(Field<const T> u, const Job& job, std::initializer_list<Field<const T>> others) const {
    with_columns(u, others, [&]<int D, int N>(const Columns<D, N>& columns) {
      device_.launch(map_kernel<T, D, N, Job>, {divide_up(members_ * columns.count, block_size), block_size},
                     columns, members_, u, job);
    });
  }

  // Writes, or adds, `scale` times the sum of the job's terms over each member.
  template <class Job, class Out>
  void sum(Field<const T> u, const Job& job, std::initializer_list<Field<const T>> others, double scale,
           bool add, Field<Out> out) {
    // Enough warps to fill the largest cards, with a few columns for each thread.
    const Index most_shares = divide_up(16384, members_), room = members_ * most_shares;
    if (!sums_) sums_ = device_.scratch<double>(room + room / group);
    with_columns(u, others, [&]<int D, int N>(const Columns<D, N>& columns) {
      const Index wanted = std::min(divide_up(columns.count, 2 * warp), most_shares);
      const Index groups = wanted / group, shares = groups > 1 ? groups * group : wanted;
      device_.launch(sum_kernel<T, D, N, Job>, in_warps(members_ * shares), columns, members_, shares, u, job,
                     sums_);
      if (groups > 1)  // one warp would be slow to read them all
        device_.launch(total_kernel<double>, in_warps(members_ * groups), sums_, members_ * groups, group,
                       1.0, false, Field<double>{sums_ + room, 1});
      device_.launch(total_kernel<Out>, in_warps(members_), groups > 1 ? sums_ + room : sums_, members_,
                     groups > 1 ? groups : shares, scale, add, out);
    });
  }

 private:
  static Shape in_warps(Index count) { return {divide_up(count * warp, block_size), block_size}; }

  template <class Use>
  void with_columns(Field<const T> u, std::initializer_list<Field<const T>> others, Use use) const {
    const auto aligned = [](Field<const T> f) {
      return reinterpret_cast<std::uintptr_t>(f.data) % 16 == 0 && f.stride % wide == 0;
    };
    const bool in_runs =
        grid_.axis[0].size % wide == 0 && aligned(u) && std::all_of(others.begin(), others.end(), aligned);
    with_dimension(grid_, [&](auto dimension) {
      constexpr int D = decltype(dimension)::value;
      in_runs ? use(Columns<D, wide>(grid_)) : use(Columns<D, 1>(grid_));
    });
  }

  Device& device_;
  Grid grid_;
  Index members_;
  double* sums_ = nullptr;
};

}  // namespace acfast::cuda
