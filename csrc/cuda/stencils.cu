// The operators that read each point's neighbours once.
#include "cuda/stars.h"
#include "line_kernels.h"

namespace acfast {

using namespace cuda;

namespace {

template <class T>
struct Laplacian {
  Grid grid;
  Field<T> out;

  template <int D>
  __device__ auto member(Index m) const {
    return [to = out[m], diffusion = Diffusion<T, D>(grid, 1)](const Site& site, const auto& star) {
      diffusion.laplacian(star).store(to + site.offset);
    };
  }
};

template <class T>
struct Gradient {
  Grid grid;
  int bias;
  Field<T> out;

  template <int D>
  __device__ auto member(Index m) const {
    return [this, to = out[m]](const Site& site, const auto& star) {
      ACFAST_UNROLL
      for (int a = 0; a < D; ++a)
        Difference<T>(grid.axis[a], bias)(star.below[a], star.centre, star.above[a])
            .store(to + (D - 1 - a) * grid.points() + site.offset);
    };
  }
};

// It is handed the star of the x component, which is the last, and finds the others.
template <class T>
struct Divergence {
  Grid grid;
  Field<const T> v;
  Field<T> out;

  template <int D>
  __device__ auto member(Index m) const {
    return [this, m](const Site& site, const auto& star) {
      using V = decltype(star.centre);
      V sum(0);
      ACFAST_UNROLL
      for (int a = 0; a < D; ++a) {
        const auto component = a == 0 ? star : star_at<D, V>(grid, v[m] + (D - 1 - a) * grid.points(), site);
        sum = sum + Difference<T>(grid.axis[a], 0)(component.below[a], component.centre, component.above[a]);
      }
      sum.store(out[m] + site.offset);
    };
  }
};

template <class T>
struct Energy {
  Grid grid;
  AnyPotential<T> F;
  Parameter kappa;

  template <int D>
  __device__ auto member(Index m) const {
    return [this, diffusion = Diffusion<T, D>(grid, kappa[m])](const Site& site, const auto& star) {
      constexpr int last = decltype(star.centre)::length - 1;
      T sum = diffusion.plus_energy(F.value(star.centre), star).sum();
      ACFAST_UNROLL
      for (int a = 0; a < D; ++a) {
        const Axis& axis = grid.axis[a];
        if (axis.sign() > 0) continue;
        const auto at_wall = [&](Side side) {
          const auto terms = diffusion.wall_energy(axis, a, side, star.centre);
          return a > 0 ? terms.sum() : side == low ? terms.at[0] : terms.at[last];
        };
        if (site.at[a] == axis.edge(low)) sum += at_wall(low);
        if (site.at[a] + (a == 0 ? last : 0) == axis.edge(high)) sum += at_wall(high);
      }
      return sum;
    };
  }
};

// The energy's gradient, or with `Hessian` its derivative at `at` along the field that is walked.
template <class T, bool Hessian>
struct EnergyDerivative {
  Grid grid;
  AnyPotential<T> F;
  Parameter weight, kappa;
  double volume;
  Field<const T> at;
  Field<T> out;

  template <int D>
  __device__ auto member(Index m) const {
    const double factor = weight[m] * volume;
    return [this, m, bulk = T(factor), diffusion = Diffusion<T, D>(grid, -factor * kappa[m])](
               const Site& site, const auto& star) {
      using V = decltype(star.centre);
      const V local = Hessian ? F.second_derivative(V::load(at[m] + site.offset)) * star.centre
                              : F.derivative(star.centre);
      (diffusion.laplacian(star) + bulk * local).store(out[m] + site.offset);
    };
  }
};

}  // namespace

template <class T>
void Kernels<T>::laplacian(const Launch& launch, In u, Out out) {
  Device device(launch);
  const Grid grid = launch.grid.squeezed();
  Walker<T>(device, grid, launch.members).map(u, Laplacian<T>{grid, out}, {out});
}

template <class T>
void Kernels<T>::gradient(const Launch& launch, In u, Out out, int bias) {
  Device device(launch);
  Walker<T>(device, launch.grid, launch.members).map(u, Gradient<T>{launch.grid, bias, out}, {out});
}

template <class T>
void Kernels<T>::divergence(const Launch& launch, In v, Out out) {
  Device device(launch);
  const Grid& grid = launch.grid;
  const In along_x{v.data + (grid.ndim - 1) * grid.points(), v.stride};
  Walker<T>(device, grid, launch.members).map(along_x, Divergence<T>{grid, v, out}, {v, out});
}

template <class T>
void Kernels<T>::energy(const Launch& launch, In u, Out out, Parameter kappa, const Potential& potential) {
  Device device(launch);
  const Grid grid = launch.grid.squeezed();
  const Energy<T> job{grid, AnyPotential<T>(potential), kappa};
  Walker<T>(device, grid, launch.members).sum(u, job, {}, launch.grid.cell_volume(), false, out);
}

template <class T>
void Kernels<T>::energy_gradient(const Launch& launch, In u, Out out, Parameter weight, Parameter kappa,
                                 const Potential& potential) {
  Device device(launch);
  const Grid grid = launch.grid.squeezed();
  const EnergyDerivative<T, false> job{
      grid, AnyPotential<T>(potential), weight, kappa, launch.grid.cell_volume(), u, out};
  Walker<T>(device, grid, launch.members).map(u, job, {out});
}

template <class T>
void Kernels<T>::energy_hessian(const Launch& launch, In u, In v, Out out, Parameter weight, Parameter kappa,
                                const Potential& potential) {
  Device device(launch);
  const Grid grid = launch.grid.squeezed().homogeneous();
  const EnergyDerivative<T, true> job{
      grid, AnyPotential<T>(potential), weight, kappa, launch.grid.cell_volume(), u, out};
  Walker<T>(device, grid, launch.members).map(v, job, {u, out});
}

template struct Kernels<float>;
template struct Kernels<double>;

#if defined(__CUDACC__)
const bool takes_cuda_tensors = true;
#else
const bool takes_cuda_tensors = false;  // these sources also run on the CPU, for the tests
#endif

const LineKernels* const line_kernels = nullptr;

}  // namespace acfast
