#include "cpu/fft.h"

#include <numeric>

namespace acfast::cpu {

bool is_prime(Index n) {
  for (Index p = 2; p * p <= n; ++p)
    if (n % p == 0) return false;
  return n > 2;
}

std::vector<Index> generator_powers(Index n) {
  std::vector<Index> powers;
  for (Index g = 2; Index(powers.size()) < n - 1; ++g) {
    powers = {1};
    for (Index power = g; power != 1; power = power * g % n) powers.push_back(power);
  }
  return powers;
}

namespace {

template <class T>
Complex<T> rounded(Complex<double> z) {
  return {T(z.re), T(z.im)};
}

}  // namespace

template <class T>
typename Fft<T>::Plan Fft<T>::choose(Index n) {
  Plan best{Method::stages, n, Stages<T>::cost(n)};
  const auto consider = [&](const Plan& plan) { best = plan.cost < best.cost ? plan : best; };
  if (is_prime(n)) consider({Method::rader, n - 1, 2 * Stages<T>::cost(n - 1) + 1.5});
  for (Index length : {1, 3, 5, 7, 9, 15, 21, 25, 27, 35, 45, 49, 63, 75}) {
    while (length < n) length *= 2;
    consider({Method::bluestein, length, (4 * Stages<T>::cost(length) + 4) * double(length) / double(n)});
  }
  return best;
}

template <class T>
Fft<T>::Fft(Index n) : points(n), plan_(choose(n)), stages_(plan_.length) {
  std::iota(points.begin(), points.end(), 0);
  frequencies = points;
  if (plan_.method == Method::rader) prepare_rader(n);
  if (plan_.method == Method::bluestein) prepare_bluestein(n);
  if (plan_.method == Method::stages)
    for (Index& slot : frequencies) slot = stages_.frequency(slot);
}

// The modes of a convolution's kernel, computed in float64 and kept in the order of the stages.
template <class T>
void Fft<T>::append_filter(const std::vector<Complex<double>>& kernel, double scale) {
  std::vector<Complex<Pack<double>>> modes;
  modes.reserve(kernel.size());
  for (const auto& z : kernel) modes.push_back({z.re * scale, z.im * scale});
  Stages<double>(plan_.length).forward(modes.data());
  for (const auto& mode : modes) filter_.push_back({T(mode.re[0]), T(mode.im[0])});
}

// For a prime n, take the points in the order gʲ and the modes in the order g⁻ᵏ. Apart from point 0 and
// mode 0, the transform is then a convolution of length n - 1.
template <class T>
void Fft<T>::prepare_rader(Index n) {
  const std::vector<Index> powers = generator_powers(n);
  std::vector<Complex<double>> kernel;
  for (Index j = 0; j < n - 1; ++j) {
    points[j + 1] = powers[j], frequencies[j + 1] = powers[(n - 1 - j) % (n - 1)];
    kernel.push_back(root_of_unity<double>(frequencies[j + 1], n));
  }
  append_filter(kernel, 1 / double(n - 1));
  filter_[0] = {T(-1 / double(n - 1)), 0};  // the roots' exact sum, since every mode would share its error
}

template <class T>
template <bool Inverse>
void Fft<T>::rader(Point* data) const {
  const Point first = data[0];
  Point* const rest = data + 1;
  const Complex<T>* const filter = filter_.data();
  stages_.forward(rest);
  data[0] = first + rest[0];
  for (Index k = 0, n = plan_.length; k < n; ++k)
    rest[k] = rest[k] * (Inverse ? filter[k].conjugate() : filter[k]);
  rest[0] = rest[0] + first;
  stages_.inverse(rest);
}

// With w[j] = exp(-πi j² / n), mode k is w[k] times the convolution of x w with the conjugate of w. That runs
// at a length 2m ≥ 2n whose upper half is zero. So its even modes are a transform of length m, and its odd
// ones another, of the same points twisted by exp(-πi j / m).
template <class T>
void Fft<T>::prepare_bluestein(Index n) {
  const Index m = plan_.length;
  std::vector<Complex<double>> kernel(2 * m, {0, 0}), even, odd;
  for (Index j = 0, square = 0; j < n; square = (square + 2 * j++ + 1) % (2 * n)) {
    const Complex<double> w = root_of_unity<double>(square, 2 * n), twist = root_of_unity<double>(j, 2 * m);
    chirp_.push_back(rounded<T>(w));
    twisted_chirp_.push_back(rounded<T>(w * twist));
    untwisted_chirp_.push_back(rounded<T>(w * twist.conjugate()));
    kernel[j] = kernel[(2 * m - j) % (2 * m)] = w.conjugate();
  }
  for (Index j = 0; j < m; ++j) {
    even.push_back(kernel[j] + kernel[j + m]);
    odd.push_back((kernel[j] - kernel[j + m]) * root_of_unity<double>(j, 2 * m));
  }
  append_filter(even, 0.5 / double(m));
  append_filter(odd, 0.5 / double(m));
}

template <class T>
template <bool Inverse>
void Fft<T>::bluestein(Point* data, Point* scratch) const {
  const Index n = Index(chirp_.size()), m = plan_.length;
  const Complex<T>*const chirp = chirp_.data(), *const untwisted = untwisted_chirp_.data();
  for (Index half : {0, 1}) {
    Point* const x = scratch + half * m;
    const Complex<T>*const before = half ? twisted_chirp_.data() : chirp, *const filter =
                                                                              filter_.data() + half * m;
    for (Index j = 0; j < n; ++j) x[j] = data[j].template exchanged<Inverse>() * before[j];
    std::fill(x + n, x + m, Point{0, 0});
    stages_.convolve(x, filter);
  }
  for (Index j = 0; j < n; ++j)
    data[j] = (scratch[j] * chirp[j] + scratch[m + j] * untwisted[j]).template exchanged<Inverse>();
}

template <class T>
void Fft<T>::forward(Point* data, Point* scratch) const {
  if (plan_.method == Method::stages) return stages_.forward(data);
  plan_.method == Method::rader ? rader<false>(data) : bluestein<false>(data, scratch);
}

template <class T>
void Fft<T>::inverse(Point* data, Point* scratch) const {
  if (plan_.method == Method::stages) return stages_.inverse(data);
  plan_.method == Method::rader ? rader<true>(data) : bluestein<true>(data, scratch);
}

template class Fft<float>;
template class Fft<double>;

}  // namespace acfast::cpu
