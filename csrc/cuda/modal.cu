// The transform to modes, and Runge-Kutta steps on them: torch's real FFT, with fused kernels around it.
//
// Along one axis, mode k is a X(k) + ā X(-k), where X is the FFT of the reordered points and a is
// exp(-iθ) / √2, for the mode's angle θ. Several axes multiply out to one term for each choice of signs.
#include "core/complex.h"
#include "cuda/each.h"
#include "cuda/reordering.h"
#include "step_kernels.h"

namespace acfast {

using namespace cuda;

namespace {

// An entry of a member whose rows are `width` long.
struct Entry {
  Index at[3];

  __device__ Entry(const Grid& grid, Index i, Index width)
      : at{i % width, i / width % grid.axis[1].size, i / width / grid.axis[1].size} {}
};

ACFAST_INLINE Index half_width(const Grid& grid) { return grid.axis[0].size / 2 + 1; }
ACFAST_INLINE Index half_size(const Grid& grid) {
  return grid.points() / grid.axis[0].size * half_width(grid);
}
ACFAST_INLINE Index negated(const Axis& axis, Index k) { return k ? axis.size - k : 0; }

template <class T>
__device__ Complex<T> mixer(const Axis& axis, Index k) {
  const T angle = T(axis.mode_angle(k));
  return Complex<T>{sine(T(0.5) - angle), -sine(angle)}.scaled(T(0.70710678118654752440));
}

// Between the points of a member and their places in the FFT.
template <class T>
struct Reorder {
  Grid grid;
  Field<const T> from;
  Field<T> to;
  bool back;

  __device__ void operator()(Index m, Index i) const {
    const Image place = reordered<3>(grid, Entry(grid, i, grid.axis[0].size).at);
    to[m][back ? i : place.index] = T(place.sign) * from[m][back ? place.index : i];
  }
};

// The same way there and back, with a stage's slope taken between.
template <class T>
struct React {
  Grid grid;
  Formula<T> F;
  bool adjoint;
  Field<const T> from;
  Field<T> to, points;

  __device__ void operator()(Index m, Index i) const {
    const Image place = reordered<3>(grid, Entry(grid, i, grid.axis[0].size).at);
    const T x = T(place.sign) * from[m][place.index];
    if (points.data && !adjoint) points[m][i] = x;
    to[m][place.index] = T(place.sign) * (adjoint ? F.curvature(points[m][i]) * x : F.slope(x));
  }
};

// Sums `term(index along each axis, weight)` over the signs. Bit a of `flips` negates the frequency of axis
// a.
template <class T, class Weight, class Term>
__device__ Complex<T> over_signs(const Grid& grid, const Entry& k, int axes, Weight weight, Term term) {
  Complex<T> sum{0, 0};
  for (int flips = 0; flips < 1 << axes; ++flips) {
    Complex<T> product{T(1) / sqrt(T(grid.points())), 0};
    Entry other = k;
    ACFAST_UNROLL
    for (int a = 0; a < 3; ++a) {
      if (flips >> a & 1) other.at[a] = negated(grid.axis[a], k.at[a]);
      if (a < grid.ndim) product = product * weight(grid.axis[a], k.at[a], flips >> a & 1);
    }
    sum = sum + term(other, product);
  }
  return sum;
}

// From the half spectrum to the modes, plus any forcing.
template <class T>
struct Unmix {
  Grid grid;
  const Complex<T>* spectrum;
  Field<const T> forcing;
  Field<T> modes;

  __device__ void operator()(Index m, Index i) const {
    const auto weight = [](const Axis& axis, Index k, bool flipped) {
      return flipped ? mixer<T>(axis, k).conjugate() : mixer<T>(axis, k);
    };
    const auto term = [&](Entry k, Complex<T> factor) {
      const bool mirrored = k.at[0] >= half_width(grid);
      ACFAST_UNROLL
      for (int a = 0; a < 3; ++a) k.at[a] = mirrored ? negated(grid.axis[a], k.at[a]) : k.at[a];
      const Complex<T> z = spectrum[m * half_size(grid) +
                                    (k.at[2] * grid.axis[1].size + k.at[1]) * half_width(grid) + k.at[0]];
      return (mirrored ? z.conjugate() : z) * factor;
    };
    // The terms with the last axis negated are the conjugates of these.
    const T half = over_signs<T>(grid, Entry(grid, i, grid.axis[0].size), grid.ndim - 1, weight, term).re;
    modes[m][i] = 2 * half + (forcing.data ? forcing[m][i] : T(0));
  }
};

// Its transpose.
template <class T>
struct Mix {
  Grid grid;
  Field<const T> modes;
  Complex<T>* spectrum;

  __device__ void operator()(Index m, Index i) const {
    const auto weight = [](const Axis& axis, Index k, bool flipped) {
      return flipped ? mixer<T>(axis, negated(axis, k)) : mixer<T>(axis, k).conjugate();
    };
    const auto term = [&](Entry k, Complex<T> factor) {
      return factor.scaled(modes[m][(k.at[2] * grid.axis[1].size + k.at[1]) * grid.axis[0].size + k.at[0]]);
    };
    spectrum[m * half_size(grid) + i] =
        over_signs<T>(grid, Entry(grid, i, half_width(grid)), grid.ndim, weight, term);
  }
};

template <class T>
__device__ T sum(const Combination& combination, const Vectors<T>& at, Index m, Index i) {
  const Index alike = at.folding(i);
  return combination.sum<T>([&](int w) { return w < 0 ? T(1) : at.weight(w, m)[alike]; },
                            [&](int v) { return at.vector(v, m)[i]; });
}

template <class T>
struct Combine {
  Stage stage;
  Vectors<T> at;

  __device__ void operator()(Index m, Index i) const {
    at.vector(stage.result(), m)[i] = sum(stage.change, at, m, i);
  }
};

// Of the error, and of the modes other than the mean.
template <class T>
struct AddSquares {
  Combination error;
  int state;
  Vectors<T> at;

  __device__ void operator()(Index m, Index i, double* sums) const {
    const double e = sum(error, at, m, i), v = i > 0 ? at.vector(state, m)[i] : T(0);
    sums[0] += e * e, sums[1] += v * v;
  }
};

template <class T>
struct Report {
  int start, state;
  Vectors<T> at;
  const double* totals;

  __device__ void operator()(Index m, Index) const {
    at.errors[m] = relative_error(totals[2 * m], totals[2 * m + 1], *at.vector(start, m),
                                  *at.vector(state, m), at.floor);
  }
};

template <class T>
struct Weigh {
  Exponentials formula;
  T h;
  Stack<const T> rates;
  Stack<T> out;

  __device__ void operator()(Index m, Index i) const {
    formula.evaluate<T>(-h * rates(0, m)[i], rates(1, m)[i], [&](int w, T x) { out(w, m)[i] = x; });
  }
};

// Both transforms, with the points left in the FFT's order.
template <class T>
class Transforms {
 public:
  explicit Transforms(const Launch& launch)
      : device(launch),
        grid(launch.grid.squeezed()),
        points{static_cast<T*>(device.host.fft_input(grid)), grid.points()},
        members_(launch.members) {}

  Device device;
  const Grid grid;
  const Field<T> points;  // what `forward` reads

  template <class Job>
  void for_each_point(const Job& job) {
    for_each(device, members_, grid.points(), job);
  }

  void forward(Field<T> modes, Field<const T> forcing = {}) {
    for_each_point(Unmix<T>{grid, static_cast<const Complex<T>*>(device.host.fft()), forcing, modes});
  }

  Field<const T> inverse(Field<const T> modes) {
    for_each(device, members_, half_size(grid),
             Mix<T>{grid, modes, static_cast<Complex<T>*>(device.host.inverse_fft_input())});
    return {static_cast<const T*>(device.host.inverse_fft()), grid.points()};
  }

 private:
  Index members_;
};

}  // namespace

template <class T>
void Kernels<T>::transform(const Launch& launch, Field<const T> u, Field<T> out, bool inverse) {
  Transforms<T> fft(launch);
  fft.for_each_point(Reorder<T>{fft.grid, inverse ? fft.inverse(u) : u, inverse ? out : fft.points, inverse});
  if (!inverse) fft.forward(out);
}

template <class T>
void StepKernels<T>::runge_kutta(const Launch& launch, const Program& program, const Vectors<T>& at,
                                   const Potential& potential) {
  Transforms<T> fft(launch);
  for (int s = 0; s < program.stages; ++s) {
    const Stage& stage = program.stage[s];
    fft.for_each_point(Combine<T>{stage, at});
    if (stage.slope < 0) continue;
    const Field<T> points = stage.points < 0 ? Field<T>{} : at.vector[stage.points];
    fft.for_each_point(React<T>{fft.grid, Formula<T>(potential), program.adjoint,
                                fft.inverse(at.vector[stage.result()]), fft.points, points});
    fft.forward(at.vector[stage.slope], at.forcing[s]);
  }
  if (program.error.terms == 0) return;

  const int state = program.stage[program.stages - 1].result();
  const double* const totals =
      sum_each<2>(fft.device, launch.members, fft.grid.points(), AddSquares<T>{program.error, state, at});
  for_each(fft.device, launch.members, 1, Report<T>{program.start, state, at, totals});
}

template <class T>
void StepKernels<T>::exponentials(const Launch& launch, Stack<const T> rates, Stack<T> out, double h,
                                    Exponentials formula) {
  Device device(launch);
  for_each(device, launch.members, launch.grid.points(), Weigh<T>{formula, T(h), rates, out});
}

template struct Kernels<float>;
template struct Kernels<double>;
template struct StepKernels<float>;
template struct StepKernels<double>;

}  // namespace acfast
