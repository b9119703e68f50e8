// Steps in 2D and 3D at any stiffness: torch's real FFT, with one kernel before, between and after.
//
// Between walls, the frequencies k and -k of the reordered points are two mixtures of the modes k and n - k.
#include "core/complex.h"
#include "cuda/reordering.h"
#include "cuda/stepper.h"
#include "cuda/system.h"

namespace acfast::cuda {

namespace {

template <class T>
struct Spread {
  System<T> system;
  Field<T> b;

  template <int D>
  __device__ auto member(Index m) const {
    return [this, to = b[m], right_hand_side = system.template right_hand_side<D>(m)](const Site& site,
                                                                                      const auto& star) {
      const auto values = right_hand_side(site, star);
      ACFAST_UNROLL
      for (int i = 0; i < decltype(star.centre)::length; ++i) {
        const Image place = reordered<D>(system.grid, site.at, i);
        to[place.index] = T(place.sign) * values.at[i];
      }
    };
  }
};

template <class T>
struct Collect {
  System<T> system;
  Field<const T> x;
  Field<T> out;

  template <int D>
  __device__ auto member(Index m) const {
    return [this, m, incremental = system.incremental(m)](const Site& site, const auto& star) {
      auto u = star.centre;
      ACFAST_UNROLL
      for (int i = 0; i < decltype(star.centre)::length; ++i) {
        const Image place = reordered<D>(system.grid, site.at, i);
        u.at[i] = (incremental ? u.at[i] : 0) + T(place.sign) * x[m][place.index];
      }
      u.store(out[m] + site.offset);
    };
  }
};

// sin(π half_waves / 2n)
template <class T>
__device__ T half_wave_sine(Index half_waves, Index n) {
  return sine(T(half_waves) / T(2 * n));
}

// Applies the resolvent to one entry of the half spectrum. Bit a of an index into `part` stands first for
// the frequency -k along axis a, and once the mixtures are undone, for the mode n - k.
template <class T, int D>
__global__ void __launch_bounds__(block_size, 2)
    damp_kernel(const __grid_constant__ Grid grid, Parameter alpha, Index total, const Complex<T>* modes,
                Complex<T>* out) {
  const Index index = global_thread(), kept = grid.axis[0].size / 2 + 1;
  if (index >= total) return;
  Index k[D], m = index;
  ACFAST_UNROLL
  for (int a = 0; a < D; ++a) {
    const Index n = a == 0 ? kept : grid.axis[a].size;
    k[a] = m % n, m /= n;
  }

  int walls = 0;
  T shift[D][2];
  Complex<T> phase[D];
  ACFAST_UNROLL
  for (int a = 0; a < D; ++a) {
    const Axis& axis = grid.axis[a];
    const Index n = axis.size;
    const T r = T(4 * axis.stiffness(alpha[m])), s = half_wave_sine<T>(axis.half_waves(k[a]), n);
    const T other = axis.periodic() || k[a] == 0 ? s : half_wave_sine<T>(axis.half_waves(n - k[a]), n);
    const Complex<T> turn = k[a] == 0         ? Complex<T>{1, 0}
                            : axis.sign() > 0 ? Complex<T>{other, s}
                                              : Complex<T>{s, other};
    shift[a][0] = r * s * s, shift[a][1] = r * other * other, phase[a] = turn * turn;
    walls |= !axis.periodic() << a;
  }

  Complex<T> part[1 << D];
  ACFAST_UNROLL
  for (int flips = 0; flips < 1 << D; ++flips) {
    part[flips] = {0, 0};
    if (flips & ~walls) continue;
    // The half spectrum has no negative frequency along x: that entry is the conjugate of its opposite.
    const int negated = flips & 1 ? ~flips : flips;
    Index at = m;
    ACFAST_UNROLL
    for (int a = D - 1; a > 0; --a)
      at = at * grid.axis[a].size + (negated >> a & 1 && k[a] ? grid.axis[a].size - k[a] : k[a]);
    Complex<T> z = modes[at * kept + k[0]];
    if (flips & 1) z = z.conjugate();
    ACFAST_UNROLL
    for (int a = 0; a < D; ++a)
      if (flips >> a & 1) z = z * phase[a];
    part[flips] = z;
  }

  T scale = T(1) / T(grid.points());
  ACFAST_UNROLL
  for (int a = 0; a < D; ++a) {
    if (!(walls >> a & 1)) continue;
    scale *= T(0.5);
    ACFAST_UNROLL
    for (int i = 0; i < 1 << D; ++i) {
      if (i >> a & 1) continue;
      const Complex<T> plain = part[i], flipped = part[i | 1 << a];
      part[i] = plain + flipped, part[i | 1 << a] = plain - flipped;
    }
  }

  Complex<T> sum{0, 0};
  ACFAST_UNROLL
  for (int i = 0; i < 1 << D; ++i) {
    if (i & ~walls) continue;
    T eigenvalue = 1;
    ACFAST_UNROLL
    for (int a = 0; a < D; ++a) eigenvalue += shift[a][i >> a & 1];
    sum = sum + part[i].scaled(scale / eigenvalue);
  }
  out[index] = sum;
}

template <class T>
class FftStepper final : public Stepper<T> {
 public:
  explicit FftStepper(const Problem& problem) : problem_(problem), system_(problem.grid, problem.step) {}

  void advance(Field<const T> u, Field<T> out, Index steps) override {
    Device& device = problem_.device;
    const Grid& grid = problem_.grid;
    const Index nx = grid.axis[0].size, total = problem_.members * (grid.points() / nx) * (nx / 2 + 1);
    const Walker<T> walker(device, grid, problem_.members);
    const Field<T> b{static_cast<T*>(device.host.fft_input(grid)), grid.points()};
    for (Index step = 0; step < steps; ++step, u = out) {
      walker.map(u, Spread<T>{system_, b}, {});
      const auto* const modes = static_cast<const Complex<T>*>(device.host.fft());
      device.launch(grid.ndim == 2 ? damp_kernel<T, 2> : damp_kernel<T, 3>,
                    {divide_up(total, block_size), block_size}, grid, system_.alpha, total, modes,
                    static_cast<Complex<T>*>(device.host.inverse_fft_input()));
      const Field<const T> x{static_cast<const T*>(device.host.inverse_fft()), grid.points()};
      walker.map(u, Collect<T>{system_, x, out}, {out});
      device.progress();
    }
  }

 private:
  Problem problem_;
  System<T> system_;
};

}  // namespace

template <class T>
std::unique_ptr<Stepper<T>> make_fft_stepper(const Problem& problem) {
  return std::make_unique<FftStepper<T>>(problem);
}

template std::unique_ptr<Stepper<float>> make_fft_stepper(const Problem&);
template std::unique_ptr<Stepper<double>> make_fft_stepper(const Problem&);

}  // namespace acfast::cuda
