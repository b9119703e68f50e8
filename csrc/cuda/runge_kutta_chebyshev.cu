// Runge-Kutta-Chebyshev steps, with one launch for each stage.
#include "cuda/each.h"
#include "step_kernels.h"

namespace acfast {

using namespace cuda;

namespace {

template <class T>
struct Problem {
  Pairs pairs;
  Vectors<T> at;
  Parameter mobility, kappa;
  Formula<T> F;
};

template <class T>
struct RunPass : Problem<T> {
  Grid grid;
  Pass pass;

  template <int D>
  __device__ auto member(Index m) const {
    return [this, m, formula = PassAtPoint<T, D>(grid, pass, this->mobility[m], this->kappa[m])](
               const Site& site, const auto& star) {
      const auto place = [&](int vector) { return this->at.vector(vector, m) + site.offset; };
      const auto load = [&](int vector) { return decltype(star.centre)::load(place(vector)); };
      const auto older = load(pass.older), u = load(this->pairs.state), f = load(this->pairs.velocity());
      this->F.visit([&](const auto F) { return formula(F, star, older, u, f); }).store(place(pass.out));
    };
  }
};

template <class T>
struct NewVelocity : Problem<T> {
  Grid grid;

  template <int D>
  __device__ auto member(Index m) const {
    return [this, m, mobility = T(this->mobility[m]), diffusion = Diffusion<T, D>(grid, this->kappa[m])](
               const Site& site, const auto& star) {
      (mobility * (diffusion.laplacian(star) - this->F.slope(star.centre)))
          .store(this->at.vector(this->pairs.new_velocity(), m) + site.offset);
    };
  }
};

template <class T>
struct AddMoments {
  Pairs pairs;
  Stack<T> vector;
  T h;

  __device__ void operator()(Index m, Index i, double* sums) const {
    const T* const new_u = vector(pairs.new_state(), m);
    const Moments<T> terms =
        Moments<T>::at(h, new_u[0], vector(pairs.state, m)[i], vector(pairs.velocity(), m)[i], new_u[i],
                       vector(pairs.new_velocity(), m)[i]);
    sums[0] += double(terms.error) * terms.error, sums[1] += terms.change;
    sums[2] += terms.value, sums[3] += double(terms.value) * terms.value;
  }
};

template <class T>
struct Report {
  Field<const T> new_u;
  const double* sums;
  double points, floor, *errors;

  __device__ void operator()(Index m, Index) const {
    errors[m] = relative_error(sums + 4 * m, *new_u[m], points, floor);
  }
};

}  // namespace

template <class T>
void StepKernels<T>::explicit_stages(const Launch& launch, const Recurrence& step, Pairs pairs,
                                       const Vectors<T>& at, Parameter mobility, Parameter kappa,
                                       const Potential& potential) {
  Device device(launch);
  const Grid grid = launch.grid.squeezed(), linear = grid.homogeneous();
  const Problem<T> problem{pairs, at, mobility, kappa, Formula<T>(potential)};
  for (int j = 2; j <= step.stages; ++j) {
    const Pass pass = step.pass(j, pairs);
    Walker<T>(device, linear, launch.members)
        .map(at.vector[pass.newer], RunPass<T>{problem, linear, pass}, {at.vector[0], at.vector[1]});
  }
  const Field<const T> new_u = at.vector[pairs.new_state()];
  Walker<T>(device, grid, launch.members)
      .map(new_u, NewVelocity<T>{problem, grid}, {at.vector[0], at.vector[1]});
  const double* const sums =
      sum_each<4>(device, launch.members, grid.points(), AddMoments<T>{pairs, at.vector, T(step.h)});
  for_each(device, launch.members, 1, Report<T>{new_u, sums, double(grid.points()), at.floor, at.errors});
}

template struct StepKernels<float>;
template struct StepKernels<double>;

}  // namespace acfast
