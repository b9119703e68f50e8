// The operators that read each point's neighbours once.
#include <numeric>

#include "cpu/buffer.h"
#include "cpu/stars.h"
#include "cpu/team.h"

namespace acfast {

using namespace cpu;

namespace {

// Calls `visit(member, block number, box)` for all blocks of all members, in parallel.
template <class Visit>
void for_each_block(const Launch& launch, const Grid& grid, Visit shared_visit) {
  const Blocks blocks(grid);
  Watch watch(launch);
  Team team(watch, launch.threads, double(launch.members * launch.grid.points()));
  const Index count = blocks.count();
  team.split(launch.members * count, [&](int, Index begin, Index end) {
    const Visit visit = shared_visit;  // a copy, which stays in registers
    for (Index i = begin, member = begin / count, block = begin % count; i < end; ++i) {
      visit(member, block, blocks[block]);
      if (++block == count) block = 0, ++member;
    }
  });
}

template <class T>
void prepare(const Launch& launch, Field<T> out, int components = 1) {
  prefer_huge_pages(out.data, (launch.members - 1) * out.stride + components * launch.grid.points());
}

}  // namespace

template <class T>
void Kernels<T>::laplacian(const Launch& launch, In u, Out out) {
  const Grid grid = launch.grid.squeezed();
  prepare(launch, out);
  with_dimension(grid, [&](auto D) {
    const Diffusion<T, D> diffusion(grid, 1);
    for_each_block(launch, grid, [=](Index m, Index, const Box& box) ACFAST_LAMBDA {
      reaction_plus_diffusion<D>(grid, Flat{}, diffusion, u[m], box, view(grid, out[m]));
    });
  });
}

template <class T>
void Kernels<T>::gradient(const Launch& launch, In u, Out out, int bias) {
  const Grid grid = launch.grid;
  const Difference<T> along[] = {{grid.axis[0], bias}, {grid.axis[1], bias}, {grid.axis[2], bias}};
  const Index points = grid.points();
  prepare(launch, out, grid.ndim);
  with_dimension(grid, [&](auto D) {
    for_each_block(launch, grid, [=](Index m, Index, const Box& box) ACFAST_LAMBDA {
      const View<T> first = view(grid, out[m]);
      for_each_star<D>(grid, u[m], box, [&](Point p, const auto& star, auto lanes) ACFAST_LAMBDA {
        ACFAST_UNROLL
        for (int a = 0; a < D.value; ++a)
          lanes.store(first[p] + (D - 1 - a) * points, along[a](star.below[a], star.centre, star.above[a]));
      });
    });
  });
}

template <class T>
void Kernels<T>::divergence(const Launch& launch, In v, Out out) {
  const Grid grid = launch.grid;
  prepare(launch, out);
  for_each_block(launch, grid, [=](Index m, Index, const Box& box) ACFAST_LAMBDA {
    const View<T> sum = view(grid, out[m]);
    const auto add = [&]<int A>() {
      const Difference<T> along(grid.axis[A], 0);
      const T* component = v[m] + (grid.ndim - 1 - A) * grid.points();
      for_each_star<A + 1>(grid, component, box, [=](Point p, const auto& star, auto lanes) ACFAST_LAMBDA {
        const auto term = along(star.below[A], star.centre, star.above[A]);
        lanes.store(sum[p], A == 0 ? term : lanes.load(sum[p]) + lanes.only_new(term));
      });
    };
    add.template operator()<0>();
    if (grid.ndim > 1) add.template operator()<1>();
    if (grid.ndim > 2) add.template operator()<2>();
  });
}

template <class T>
void Kernels<T>::energy(const Launch& launch, In u, Out out, Parameter kappa, const Potential& potential) {
  const Grid grid = launch.grid.squeezed();
  const Index blocks = Blocks(grid).count();
  const double volume = launch.grid.cell_volume();
  Buffer<double> buffer;
  double* const sums = blocks > 1 ? buffer.reserve(launch.members * blocks) : nullptr;
  with_formulas<T>(grid, potential, [&](auto D, const auto F) {
    for_each_block(launch, grid, [=](Index m, Index block, const Box& box) ACFAST_LAMBDA {
      const Diffusion<T, D> diffusion(grid, kappa[m]);
      Sum<T> sum;
      for_each_star<D>(grid, u[m], box, [&](Point, const auto& star, auto lanes) ACFAST_LAMBDA {
        sum.add(diffusion.plus_energy(F.value(star.centre), star), lanes);
      });
      for (int a = 0; a < D; ++a)
        if (grid.axis[a].sign() < 0)
          for (Side side : {low, high})
            for_each_point<T>(box.on_wall(grid, a, side), [&](Point p, auto lanes) ACFAST_LAMBDA {
              sum.add(diffusion.wall_energy(grid.axis[a], a, side, lanes.load(view(grid, u[m])[p])), lanes);
            });
      if (sums)
        sums[m * blocks + block] = sum.total();
      else
        *out[m] = T(volume * sum.total());
    });
  });
  for (Index m = 0; sums && m < launch.members; ++m)
    *out[m] = T(volume * std::accumulate(sums + m * blocks, sums + (m + 1) * blocks, 0.0));
}

template <class T>
void Kernels<T>::energy_gradient(const Launch& launch, In u, Out out, Parameter weight, Parameter kappa,
                                 const Potential& potential) {
  const Grid grid = launch.grid.squeezed();
  const double volume = launch.grid.cell_volume();
  prepare(launch, out);
  with_formulas<T>(grid, potential, [&](auto D, const auto F) {
    for_each_block(launch, grid, [=](Index m, Index, const Box& box) ACFAST_LAMBDA {
      const double factor = weight[m] * volume;
      reaction_plus_diffusion<D>(grid, F.times(T(factor)), {grid, -factor * kappa[m]}, u[m], box,
                                 view(grid, out[m]));
    });
  });
}

template <class T>
void Kernels<T>::energy_hessian(const Launch& launch, In u, In v, Out out, Parameter weight, Parameter kappa,
                                const Potential& potential) {
  const Grid grid = launch.grid.squeezed().homogeneous();
  const double volume = launch.grid.cell_volume();
  prepare(launch, out);
  with_formulas<T>(grid, potential, [&](auto D, const auto F) {
    for_each_block(launch, grid, [=](Index m, Index, const Box& box) ACFAST_LAMBDA {
      const double factor = weight[m] * volume;
      const auto bulk = F.times(T(factor));
      const Diffusion<T, D> diffusion(grid, -factor * kappa[m]);
      const View<const T> at = view(grid, u[m]);
      const View<T> to = view(grid, out[m]);
      for_each_star<D>(grid, v[m], box, [&](Point p, const auto& star, auto lanes) ACFAST_LAMBDA {
        lanes.store(to[p],
                    diffusion.laplacian(star) + bulk.second_derivative(lanes.load(at[p])) * star.centre);
      });
    });
  });
}

template struct Kernels<float>;
template struct Kernels<double>;

}  // namespace acfast
