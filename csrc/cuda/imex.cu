// Trajectories and their adjoints, in any dimension. `Kernels::imex_adjoint` gives the adjoint's formulas.
#include "cuda/stars.h"
#include "cuda/stepper.h"

namespace acfast {

using namespace cuda;

namespace {

template <class T>
std::unique_ptr<Stepper<T>> make_stepper(const Problem& problem) {
  if (problem.grid.ndim == 1) return make_line_stepper<T>(problem);
  auto sweeps = make_sweep_stepper<T>(problem);
  return sweeps ? std::move(sweeps) : make_fft_stepper<T>(problem);
}

// These three are walked over a state u.

template <class T>
struct ThroughReaction {
  Formula<T> F;
  Parameter dt;
  Field<const T> w;
  Field<T> out;

  template <int D>
  __device__ auto member(Index m) const {
    return [this, m, time = T(dt[m])](const Site& site, const auto& star) {
      const auto x = decltype(star.centre)::load(w[m] + site.offset);
      (x - time * F.curvature(star.centre) * x).store(out[m] + site.offset);
    };
  }
};

template <class T>
struct ByAlpha {
  Grid grid;
  Field<const T> w;

  template <int D>
  __device__ auto member(Index m) const {
    return [weights = w[m], diffusion = Diffusion<T, D>(grid, 1)](const Site& site, const auto& star) {
      return (decltype(star.centre)::load(weights + site.offset) * diffusion.laplacian(star)).sum();
    };
  }
};

template <class T>
struct ByDt {
  Formula<T> F;
  Field<const T> w;

  template <int D>
  __device__ auto member(Index m) const {
    return [this, weights = w[m]](const Site& site, const auto& star) {
      return (decltype(star.centre)::load(weights + site.offset) * F.slope(star.centre)).sum();
    };
  }
};

}  // namespace

template <class T>
void Kernels<T>::imex(const Launch& launch, In u, Out out, const Step& step, Index steps) {
  Device device(launch);
  make_stepper<T>({device, launch.grid.squeezed(), launch.members, step})->advance(u, out, steps);
}

template <class T>
void Kernels<T>::imex_adjoint(const Launch& launch, In u, In cotangent, Out out, Out sums, const Step& step,
                              Index steps, bool by_parameters) {
  Device device(launch);
  const Grid grid = launch.grid.squeezed();
  const Index members = launch.members, points = grid.points();
  device.clear(sums.data, 2 * members);
  const auto forward = make_stepper<T>({device, grid, members, step});
  if (!by_parameters && forward->pull_back(u, cotangent, out, steps)) return;

  const Index kept = by_parameters ? steps : steps - 1;
  T* const storage = device.scratch<T>((kept + 1) * members * points);
  const auto slot = [=](Index k) { return Out{storage + k * members * points, points}; };
  const auto state = [=](Index k) { return k == 0 ? u : In(slot(k)); };
  for (Index k = 0; k < kept; ++k) forward->advance(state(k), slot(k + 1), 1);

  const auto resolvent = make_stepper<T>({device, grid.homogeneous(), members, {step.alpha, step.dt, {}}});
  const Formula<T> F(step.potential);
  const Out w = slot(0);
  Walker<T> walker(device, grid, members);
  for (Index k = steps - 1; k >= 0; --k, cotangent = out) {
    resolvent->advance(cotangent, w, 1);
    walker.map(state(k), ThroughReaction<T>{F, step.dt, w, out}, {w, out});
    if (!by_parameters) continue;
    walker.sum(state(k + 1), ByAlpha<T>{grid, w}, {w}, 1, true, sums);
    walker.sum(state(k), ByDt<T>{F, w}, {w}, -1, true, Out{sums.data + 1, sums.stride});
  }
}

template void Kernels<float>::imex(const Launch&, In, Out, const Step&, Index);
template void Kernels<double>::imex(const Launch&, In, Out, const Step&, Index);
template void Kernels<float>::imex_adjoint(const Launch&, In, In, Out, Out, const Step&, Index, bool);
template void Kernels<double>::imex_adjoint(const Launch&, In, In, Out, Out, const Step&, Index, bool);

}  // namespace acfast
