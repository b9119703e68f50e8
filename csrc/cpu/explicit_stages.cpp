// Runge-Kutta-Chebyshev steps. A thread takes a member through all its stages, while it is in the cache.
#include <array>
#include <vector>

#include "cpu/buffer.h"
#include "cpu/stars.h"
#include "cpu/team.h"
#include "step_kernels.h"

namespace acfast {

using namespace cpu;

namespace {

using Sums = std::array<double, 4>;

template <int D, class T, class Formula>
ACFAST_NOINLINE void run_pass(const Grid& grid, const Box& box, const Formula F,
                              const PassAtPoint<T, D> formula, const T* newer, const T* older, const T* u,
                              const T* velocity, T* out) {
  const View<T> to = view(grid, out);
  for_each_star<D>(grid, newer, box, [=](Point p, const auto& star, auto lanes) ACFAST_LAMBDA {
    const Index i = to[p] - out;
    lanes.store_new(out + i,
                    formula(F, star, lanes.load(older + i), lanes.load(u + i), lanes.load(velocity + i)));
  });
}

// Writes the new velocity, and returns the sums for the error.
template <int D, class T, class Formula>
ACFAST_NOINLINE Sums finish(const Grid& grid, const Box& box, const Formula F,
                            const Diffusion<T, D> diffusion, T h, const T* u, const T* velocity,
                            const T* new_u, T* new_velocity) {
  const View<T> to = view(grid, new_velocity);
  const T origin = new_u[0];
  Register<double> sums[4] = {};
  for_each_star<D>(grid, new_u, box, [&](Point p, const auto& star, auto lanes) ACFAST_LAMBDA {
    const Index i = to[p] - new_velocity;
    const auto f = F.plus_slope(diffusion.laplacian(star), star.centre);
    lanes.store(new_velocity + i, f);
    const auto terms = Moments<decltype(star.centre)>::at(h, origin, lanes.load(u + i),
                                                          lanes.load(velocity + i), star.centre, f);
    add_squares(sums[0], lanes.only_new(terms.error)), add_squares(sums[3], lanes.only_new(terms.value));
    add_lanes(sums[1], lanes.only_new(terms.change)), add_lanes(sums[2], lanes.only_new(terms.value));
  });
  return {total(sums[0]), total(sums[1]), total(sums[2]), total(sums[3])};
}

}  // namespace

template <class T>
void StepKernels<T>::explicit_stages(const Launch& launch, const Recurrence& step, Pairs pairs,
                                       const Vectors<T>& at, Parameter mobility, Parameter kappa,
                                       const Potential& potential) {
  const Grid grid = launch.grid.squeezed(), linear = grid.homogeneous();
  const Blocks blocks(grid);
  const double work = 2 * double(grid.points());
  prefer_huge_pages(at.vector.data, at.vector.items * at.vector.item_stride);
  Watch watch(launch);
  Team everyone(watch, launch.threads, work * double(launch.members * step.stages));
  with_formulas<T>(grid, potential, [&](auto D, const auto F) {
    everyone.share(launch.members, work, [&](Team& team, Index first, Index last) {
      std::vector<Sums> parts(blocks.count());
      const auto for_each_block = [&](auto visit) {
        team.split(blocks.count(), [&](int, Index begin, Index end) {
          for (Index b = begin; b < end; ++b) visit(b, blocks[b]);
        });
        team.progress(grid.points());
      };
      for (Index m = first; m < last; ++m) {
        const T *const u = at.vector(pairs.state, m), *const velocity = at.vector(pairs.velocity(), m);
        for (int j = 2; j <= step.stages; ++j) {
          const Pass pass = step.pass(j, pairs);
          const PassAtPoint<T, D> formula(linear, pass, mobility[m], kappa[m]);
          for_each_block([&](Index, const Box& box) {
            run_pass<D>(linear, box, F, formula, at.vector(pass.newer, m), at.vector(pass.older, m), u,
                        velocity, at.vector(pass.out, m));
          });
        }
        const T* const new_u = at.vector(pairs.new_state(), m);
        const Diffusion<T, D> diffusion(grid, mobility[m] * kappa[m]);
        for_each_block([&](Index b, const Box& box) {
          parts[b] = finish<D>(grid, box, F.times(T(-mobility[m])), diffusion, T(step.h), u, velocity, new_u,
                               at.vector(pairs.new_velocity(), m));
        });
        Sums sums{};
        for (const Sums& part : parts)
          for (int k = 0; k < 4; ++k) sums[k] += part[k];
        at.errors[m] = relative_error(sums.data(), new_u[0], double(grid.points()), at.floor);
      }
    });
  });
}

template struct StepKernels<float>;
template struct StepKernels<double>;

}  // namespace acfast
