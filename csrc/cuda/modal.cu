// The transform to modes, and Runge-Kutta steps on them: torch's real FFT, with fused kernels around it.
//
// Along one axis, mode k is a X(k) + ā X(-k), where X is the FFT of the reordered points and a is
// exp(-iθ) / √2, for the mode's angle θ. Several axes multiply out to one term for each choice of signs.
#include <vector>

#include "core/complex.h"
#include "cuda/reordering.h"
#include "cuda/steps.h"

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

// The same way there and back, with a stage's F' taken between.
template <class T>
struct React {
  Grid grid;
  AnyPotential<T> F;
  bool adjoint;
  Field<const T> from;
  Field<T> to, points;

  __device__ void operator()(Index m, Index i) const {
    const Image place = reordered<3>(grid, Entry(grid, i, grid.axis[0].size).at);
    const T x = T(place.sign) * from[m][place.index];
    if (points.data && !adjoint) points[m][i] = x;
    to[m][place.index] = T(place.sign) * (adjoint ? F.second_derivative(points[m][i]) * x : F.derivative(x));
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
__device__ T sum(const Combination& combination, const Operands<T>& at, Index m, Index i) {
  const Index alike = at.folding(i);
  return combination.sum<T>([&](Index w) { return at.weight(int(w), m)[alike]; },
                            [&](Index v) { return at.vector(int(v), m)[i]; });
}

template <class T>
struct Combine {
  Combination combination;
  Operands<T> at;
  Field<T> out;

  __device__ void operator()(Index m, Index i) const { out[m][i] = sum(combination, at, m, i); }
};

// Mode i of the constant field of unit length.
__device__ double constant_mode(const Grid& grid, Index i) {
  const Entry k(grid, i, grid.axis[0].size);
  double product = 1;
  ACFAST_UNROLL
  for (int a = 0; a < 3; ++a)
    product *= constant_mode(grid.axis[a], k.at[a], [](double x) { return sine(x); });
  return product;
}

template <class T>
struct Project {
  Grid grid;
  Field<const T> old_state, state;

  __device__ void operator()(Index m, Index i, ModalTotals& totals) const {
    const double constant = constant_mode(grid, i), x = state[m][i];
    totals.mean += constant * x, totals.mean_change += constant * (x - old_state[m][i]);
  }
};

template <class T>
struct AddSquares {
  Grid grid;
  const ModalTotals* projections;
  Field<const T> state, error;
  Combination extra[2];
  Operands<T> at;

  __device__ void operator()(Index m, Index i, ModalTotals& totals) const {
    const auto square = [](double x) { return x * x; };
    totals.variation += square(state[m][i] - projections[m].mean * constant_mode(grid, i));
    totals.estimate[0] += square(error[m][i]);
    totals.estimate[1] += square(sum(extra[0], at, m, i));
    totals.estimate[2] += square(sum(extra[1], at, m, i));
  }
};

// The points are in the FFT's order, and have its signs.
template <class T>
struct IncludePoint {
  Grid grid;
  Field<const T> points;

  __device__ void operator()(Index m, Index i, Extremes<double>& extremes) const {
    const Image place = reordered<3>(grid, Entry(grid, i, grid.axis[0].size).at);
    extremes.include(double(T(place.sign) * points[m][place.index]));
  }
};

template <class T>
struct Measure {
  const ModalTotals *projections, *squares;
  const Extremes<double>*state, *error;
  Field<const T> nonlinear;
  Index points;

  __device__ Measures operator()(Index m) const {
    ModalTotals totals = projections[m];
    totals.include(squares[m]);
    totals.state = state[m], totals.error = error[m];
    return totals.measures(points, nonlinear.data ? *nonlinear[m] : 0);
  }
};

// A row whose step is negative stays as it is.
template <class T>
struct Weigh {
  StepLengths h;
  Stack<const T> rates;
  Stack<T> out;

  __device__ void operator()(Index m, Index i) const {
    if (h[m] < 0) return;
    exponential_weights<T>(T(-h[m]) * rates(0, m)[i], rates(1, m)[i], [&](int w, T x) { out(w, m)[i] = x; });
  }
};

template <class T>
void weigh(Device& device, Index members, Index modes, StepLengths h, Stack<const T> rates, Stack<T> out) {
  for_each(device, out.member_stride ? members : 1, modes, Weigh<T>{upload(device, h, members), rates, out});
}

template <class T>
void refresh(Device& device, Index members, const WeightCache<T>& cache, StepLengths h,
             const Operands<T>& at) {
  std::vector<double> wanted(h.stride ? members : 1);
  for (Index m = 0; m < Index(wanted.size()); ++m) wanted[m] = cache.lacks(h, m) ? h[m] : -1;
  if (*std::max_element(wanted.begin(), wanted.end()) < 0) return;
  weigh(device, members, at.folding.modes(), {wanted.data(), h.stride}, cache.rates, at.weight);
  for (Index m = 0; m < Index(wanted.size()); ++m)
    if (wanted[m] > 0) cache.note(h, m);
}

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
  const Field<T> points;  // what `forward` reads, and free for other uses in between

  template <class Job>
  void for_each_point(const Job& job) {
    for_each(device, members_, grid.points(), job);
  }

  // The job that writes the modes of `points`.
  Unmix<T> forward(Field<T> modes, Field<const T> forcing = {}) {
    return {grid, static_cast<const Complex<T>*>(device.host.fft()), forcing, modes};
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
  if (!inverse) fft.for_each_point(fft.forward(out));
}

template <class T>
void StepKernels<T>::runge_kutta(const Launch& launch, const Program& program, const Operands<T>& at,
                                 const WeightCache<T>& cache, StepLengths h, const Potential& potential,
                                 Measures* measures) {
  Transforms<T> fft(launch);
  const Grid& grid = fft.grid;
  const Index points = grid.points();
  const Members members(fft.device, launch.members, h);
  const auto vector = [&](int number) { return number < 0 ? Field<T>{} : at.vector[number]; };
  const auto extremes = [&](Field<const T> u) {
    return members.total_each<Extremes<double>>(points, IncludePoint<T>{grid, u});
  };
  refresh(fft.device, launch.members, cache, h, at);
  members.rest(at.vector, program.start, points);

  const Extremes<double>* state_extremes = nullptr;
  for (int s = 0; s < program.stages; ++s) {
    const Stage& stage = program.stage[s];
    const Field<T> modes = stage.state < 0 ? fft.points : at.vector[stage.state];
    members.for_each(points, Combine<T>{stage.sum, at, modes});
    if (stage.nonlinear < 0) continue;
    const Field<const T> stage_points = fft.inverse(modes);
    members.for_each(points, React<T>{grid, AnyPotential<T>(potential), program.adjoint, stage_points,
                                      fft.points, vector(stage.points)});
    if (measures && s == program.stages - 1) state_extremes = extremes(stage_points);
    members.for_each(points, fft.forward(at.vector[stage.nonlinear], at.forcing[s]));
  }
  if (!measures) return;

  const Field<const T> state = at.vector[program.last().state];
  const Field<T> error = fft.points;
  if (!state_extremes) state_extremes = extremes(fft.inverse(state));
  members.for_each(points, Combine<T>{program.estimate[0], at, error});
  const auto* const projections =
      members.total_each<ModalTotals>(points, Project<T>{grid, at.vector[program.start], state});
  const auto* const squares = members.total_each<ModalTotals>(
      points, AddSquares<T>{grid, projections, state, error, {program.estimate[1], program.estimate[2]}, at});
  members.report(Measure<T>{projections, squares, state_extremes, extremes(fft.inverse(error)),
                            vector(program.last().nonlinear), points},
                 measures);
}

template <class T>
void StepKernels<T>::exponentials(const Launch& launch, Stack<const T> rates, Stack<T> weights,
                                  StepLengths h) {
  Device device(launch);
  weigh(device, launch.members, launch.grid.points(), h, rates, weights);
}

template struct Kernels<float>;
template struct Kernels<double>;
template struct StepKernels<float>;
template struct StepKernels<double>;

}  // namespace acfast
