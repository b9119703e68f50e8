// Trajectories and their adjoints, in any dimension.
#include "core/imex_adjoint.h"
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
  AnyPotential<T> F;
  Parameter dt;
  Field<const T> w;
  Field<T> out;

  template <int D>
  __device__ auto member(Index m) const {
    return [this, m, time = T(dt[m])](const Site& site, const auto& star) {
      const auto x = decltype(star.centre)::load(w[m] + site.offset);
      (x - time * F.second_derivative(star.centre) * x).store(out[m] + site.offset);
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
  AnyPotential<T> F;
  Field<const T> w;

  template <int D>
  __device__ auto member(Index m) const {
    return [this, weights = w[m]](const Site& site, const auto& star) {
      return (decltype(star.centre)::load(weights + site.offset) * F.derivative(star.centre)).sum();
    };
  }
};

// The passes of `carry_back` on a whole batch.
template <class T>
class Adjoint {
  using In = Field<const T>;
  using Out = Field<T>;

 public:
  Adjoint(const Problem& problem, Stepper<T>& forward, Out sums)
      : problem_(problem),
        forward_(forward),
        resolvent_(make_stepper<T>({problem.device,
                                    problem.grid.homogeneous(),
                                    problem.members,
                                    {problem.step.alpha, problem.step.dt, {}}})),
        walker_(problem.device, problem.grid, problem.members),
        F_(problem.step.potential),
        sums_(sums) {}

  auto reserve(Index count) {
    const Index points = problem_.grid.points(), size = problem_.members * points;
    T* const storage = problem_.device.template scratch<T>(count * size);
    return [=](Index k) { return Out{storage + k * size, points}; };
  }
  void advance(In u, Out next) { forward_.advance(u, next, 1); }
  void resolve(In cotangent, Out w) { resolvent_->advance(cotangent, w, 1); }
  void react(In u, In w, Out out) {
    walker_.map(u, ThroughReaction<T>{F_, problem_.step.dt, w, out}, {w, out});
  }
  void add_products(In u, In next, In w) {
    walker_.sum(next, ByAlpha<T>{problem_.grid, w}, {w}, 1, true, sums_);
    walker_.sum(u, ByDt<T>{F_, w}, {w}, -1, true, Out{sums_.data + 1, sums_.stride});
  }

 private:
  const Problem& problem_;
  Stepper<T>& forward_;
  std::unique_ptr<Stepper<T>> resolvent_;
  Walker<T> walker_;
  AnyPotential<T> F_;
  Out sums_;
};

}  // namespace

template <class T>
void Kernels<T>::imex(const Launch& launch, In u, Out out, const ImexEuler& step, Index steps) {
  Device device(launch);
  make_stepper<T>({device, launch.grid.squeezed(), launch.members, step})->advance(u, out, steps);
}

template <class T>
void Kernels<T>::imex_adjoint(const Launch& launch, In u, In cotangent, Out out, Out sums,
                              const ImexEuler& step, Index steps, bool by_parameters) {
  Device device(launch);
  const Problem problem{device, launch.grid.squeezed(), launch.members, step};
  device.clear(sums.data, 2 * launch.members);
  const auto forward = make_stepper<T>(problem);
  if (!by_parameters && forward->pull_back(u, cotangent, out, steps)) return;
  Adjoint<T> passes(problem, *forward, sums);
  carry_back(passes, u, cotangent, out, steps, by_parameters);
}

template void Kernels<float>::imex(const Launch&, In, Out, const ImexEuler&, Index);
template void Kernels<double>::imex(const Launch&, In, Out, const ImexEuler&, Index);
template void Kernels<float>::imex_adjoint(const Launch&, In, In, Out, Out, const ImexEuler&, Index, bool);
template void Kernels<double>::imex_adjoint(const Launch&, In, In, Out, Out, const ImexEuler&, Index, bool);

}  // namespace acfast
