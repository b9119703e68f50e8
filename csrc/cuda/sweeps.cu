// Steps in 2D and 3D at small stiffness, by semi-iterative sweeps in shared memory.
//
// A member that fits in a block stays there for all its steps. A larger one is cut into patches with halos,
// and each step is one launch.
#include "cuda/stepper.h"
#include "cuda/system.h"

namespace acfast::cuda {

namespace {

constexpr int threads = 512;

template <class T, int D>
struct Sweeps {
  System<T> system;
  int count;
  Sweep<T, D> sweep[SemiIteration::max_sweeps + 1];
  Field<const T> u;
  Field<T> out;
};

// Calls `visit(coordinates)` on this thread's share of a box with the given sizes.
template <int D, class Visit>
__device__ void for_own_points(const int (&size)[3], Visit visit) {
  for (int i = threadIdx.x, count = size[0] * size[1] * size[2]; i < count; i += blockDim.x) {
    const int rest = i / size[0], z = D == 3 ? rest / size[1] : 0;
    visit(Site{{i - rest * size[0], rest - z * size[1], z}, i});
  }
}

template <class T, int D>
__global__ void __launch_bounds__(threads, 1)
    resident_kernel(const __grid_constant__ Sweeps<T, D> job, const __grid_constant__ Grid linear,
                    Index steps) {
  using V = Run<T, 1>;
  const Grid& grid = job.system.grid;
  const Index m = blockIdx.x;
  const int size[3] = {int(grid.axis[0].size), int(grid.axis[1].size), int(grid.axis[2].size)},
            points = int(grid.points());
  T *const u = shared_memory<T>(), *const b = u + points;
  const auto right_hand_side = job.system.template right_hand_side<D>(m);
  const bool incremental = job.system.incremental(m);

  for (int i = threadIdx.x; i < points; i += blockDim.x) u[i] = job.u[m][i];
  for (Index step = 0; step < steps; ++step) {
    __syncthreads();
    for_own_points<D>(size, [&](const Site& site) {
      right_hand_side(site, star_at<D, V>(grid, u, site)).store(b + site.offset);
    });
    const T* from = b;
    for (int n = 0; n < job.count; ++n) {
      const bool last = n == job.count - 1;
      T* const to = last ? u : b + (1 + n % 2) * points;
      __syncthreads();
      for_own_points<D>(size, [&](const Site& site) {
        const T x = job.sweep[n](V(b[site.offset]), star_at<D, V>(linear, from, site)).at[0];
        to[site.offset] = last && incremental ? to[site.offset] + x : x;
      });
      from = to;
    }
  }
  for (int i = threadIdx.x; i < points; i += blockDim.x) job.out[m][i] = u[i];
}

// Patches have odd sizes, halos included. So a point's colour is the parity of its index, and each colour
// is kept as one contiguous half of an array.
struct Patches {
  int halo, core[3], size[3];
  Index count[3];

  ACFAST_INLINE int volume() const { return size[0] * size[1] * size[2]; }
  ACFAST_INLINE Index total() const { return count[0] * count[1] * count[2]; }
};

template <class T, int D>
__global__ void __launch_bounds__(threads, 1)
    patch_kernel(const __grid_constant__ Sweeps<T, D> job, const __grid_constant__ Patches patches) {
  const Grid& grid = job.system.grid;
  const int halo = patches.halo, volume = patches.volume(), half = (volume + 1) / 2;
  const int stride[3] = {1, patches.size[0], patches.size[0] * patches.size[1]};
  T *const b = shared_memory<T>(), *const x = b + volume;
  const auto slot = [half](int i) { return (i & 1) * half + (i >> 1); };
  const auto offset = [&](const Index(&at)[3]) {
    return (at[2] * grid.axis[1].size + at[1]) * grid.axis[0].size + at[0];
  };
  const auto apply = [&](int n, int i) {
    const T* const from = n == 0 ? b : x;
    Star<T, D> star;
    ACFAST_UNROLL
    for (int a = 0; a < D; ++a)
      star.below[a] = from[slot(i - stride[a])], star.above[a] = from[slot(i + stride[a])];
    return job.sweep[n](b[slot(i)], star);
  };

  Index m = blockIdx.x, corner[3] = {0, 0, 0};
  ACFAST_UNROLL
  for (int a = 0; a < D; ++a) corner[a] = m % patches.count[a] * patches.core[a], m /= patches.count[a];

  const auto right_hand_side = job.system.template right_hand_side<D>(m);
  for_own_points<D>(patches.size, [&](const Site& local) {
    Site site{{0, 0, 0}, 0};
    int sign = 1;
    ACFAST_UNROLL
    for (int a = 0; a < D; ++a) {
      const Image image = grid.axis[a].image(corner[a] - halo + local.at[a]);
      site.at[a] = image.index, sign *= image.sign;
    }
    site.offset = offset(site.at);
    b[slot(int(local.offset))] =
        T(sign) * right_hand_side(site, star_at<D, Run<T, 1>>(grid, job.u[m], site)).at[0];
  });

  for (int n = 0; n < job.count; ++n) {
    const int margin = (n + 1) * stride[D - 1];  // odd strides make its parity alternate, as the colours must
    __syncthreads();
    for (int i = margin + 2 * threadIdx.x; i < volume - margin; i += 2 * blockDim.x) x[slot(i)] = apply(n, i);
  }
  __syncthreads();

  const bool incremental = job.system.incremental(m);
  for_own_points<D>(patches.core, [&](const Site& local) {
    Index at[3] = {0, 0, 0};
    int i = 0;
    ACFAST_UNROLL
    for (int a = 0; a < D; ++a) {
      at[a] = corner[a] + local.at[a], i += (int(local.at[a]) + halo) * stride[a];
      if (at[a] >= grid.axis[a].size) return;
    }
    const T solution = (i + job.count) % 2 ? apply(job.count, i) : x[slot(i)];
    job.out[m][offset(at)] = incremental ? job.u[m][offset(at)] + solution : solution;
  });
}

template <class T>
struct Copy {
  Field<T> out;

  template <int D>
  __device__ auto member(Index m) const {
    return [to = out[m]](const Site& site, const auto& star) { star.centre.store(to + site.offset); };
  }
};

template <class T, int D>
class SweepStepper final : public Stepper<T> {
 public:
  SweepStepper(const Problem& problem, int sweeps)
      : problem_(problem), job_{{problem.grid, problem.step}, sweeps, {}, {}, {}} {
    const SemiIteration polynomial(problem.grid, problem.step.alpha.common, sweeps);
    for (int n = 0; n <= sweeps; ++n) job_.sweep[n] = {polynomial, n};

    // The largest cube that leaves room for two blocks on a multiprocessor, if that is more than halo.
    int side = 1;
    const auto bytes = [](Index s) { return Index(2 * sizeof(T)) * s * s * (D == 3 ? s : 1); };
    while (bytes(side + 2) <= (D == 2 && sweeps < 10 ? max_shared_bytes / 2 : max_shared_bytes)) side += 2;
    patches_ = {sweeps + 1, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}};
    for (int a = 0; a < D; ++a) {
      const Index n = problem.grid.axis[a].size;
      patches_.count[a] = divide_up(n, std::max(side - 2 * patches_.halo, 1));
      patches_.core[a] = int(divide_up(n, patches_.count[a])) | 1;
      patches_.size[a] = patches_.core[a] + 2 * patches_.halo;
    }
  }

  bool resident() const { return resident_bytes() <= max_shared_bytes; }

  // With more halo than this, transforms move less data.
  bool pays() const {
    return resident() || patches_.total() * patches_.volume() <= 4 * problem_.grid.points();
  }

  void advance(Field<const T> u, Field<T> out, Index steps) override {
    resident() ? in_one_block(u, out, steps) : in_patches(u, out, steps);
  }

 private:
  Index resident_bytes() const { return 4 * problem_.grid.points() * Index(sizeof(T)); }

  void in_one_block(Field<const T> u, Field<T> out, Index steps) {
    const Shape shape{problem_.members, int(std::min<Index>(threads, round_up(problem_.grid.points(), warp))),
                      resident_bytes()};
    job_.u = u, job_.out = out;
    for (Index done = 0; done < steps; done += steps_per_launch, job_.u = out) {
      problem_.device.launch(resident_kernel<T, D>, shape, job_, problem_.grid.homogeneous(),
                             std::min(steps - done, steps_per_launch));
      problem_.device.progress();
    }
  }

  // Patches read around themselves, so the states alternate between the output and a spare field.
  void in_patches(Field<const T> u, Field<T> out, Index steps) {
    Device& device = problem_.device;
    const Index points = problem_.grid.points();
    const Shape shape{problem_.members * patches_.total(), threads, 2 * patches_.volume() * Index(sizeof(T))};
    const bool start_in_out = steps % 2 == 1 && u.data != out.data;
    if (!spare_ && (steps > 1 || !start_in_out)) spare_ = device.scratch<T>(problem_.members * points);
    job_.u = u;
    for (Index step = 0; step < steps; ++step, job_.u = job_.out) {
      job_.out = start_in_out == (step % 2 == 0) ? out : Field<T>{spare_, points};
      device.launch(patch_kernel<T, D>, shape, job_, patches_);
      device.progress();
    }
    if (job_.u.data != out.data)
      Walker<T>(device, problem_.grid, problem_.members).map(job_.u, Copy<T>{out}, {out});
  }

  Problem problem_;
  Sweeps<T, D> job_;
  Patches patches_;
  T* spare_ = nullptr;
};

template <class T, int D>
std::unique_ptr<Stepper<T>> if_it_pays(const Problem& problem, int sweeps) {
  auto stepper = std::make_unique<SweepStepper<T, D>>(problem, sweeps);
  return stepper->pays() ? std::move(stepper) : nullptr;
}

}  // namespace

template <class T>
std::unique_ptr<Stepper<T>> make_sweep_stepper(const Problem& problem) {
  const ImexEuler& step = problem.step;
  // Counting the sweeps for stiffnesses that lie on the device would mean waiting for it.
  if (step.alpha.values) return nullptr;
  const int sweeps = step.sweeps<T>(problem.grid.stiffness(step.alpha.common));
  if (sweeps == 0) return nullptr;
  return problem.grid.ndim == 2 ? if_it_pays<T, 2>(problem, sweeps) : if_it_pays<T, 3>(problem, sweeps);
}

template std::unique_ptr<Stepper<float>> make_sweep_stepper(const Problem&);
template std::unique_ptr<Stepper<double>> make_sweep_stepper(const Problem&);

}  // namespace acfast::cuda
