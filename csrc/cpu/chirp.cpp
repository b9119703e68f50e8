#include "cpu/chirp.h"

#include "cpu/mode_pairs.h"
#include "cpu/transpose.h"

namespace acfast::cpu {

namespace {

using Number = Complex<double>;

std::vector<Number> chirp(Index n) {
  std::vector<Number> c(n);
  for (Index j = 0, square = 0; j < n; square = (square + 2 * j++ + 1) % (2 * n))
    c[j] = root_of_unity<double>(square, 2 * n);
  return c;
}

// The FFT of the convolution's kernel, over its length, for differences from 1 - n to `kept` - 1.
std::vector<Number> kernel_spectrum(const std::vector<Number>& c, Index kept, Index length) {
  std::vector<Complex<Pack<double>>> kernel(length, {0, 0});
  for (Index d = 1 - Index(c.size()); d < kept; ++d)
    kernel[d < 0 ? d + length : d] = {c[std::abs(d)].re, -c[std::abs(d)].im};
  const Stages<double> fft(length);
  fft.forward(kernel.data());
  std::vector<Number> spectrum(length);
  for (Index slot = 0; slot < length; ++slot)
    spectrum[fft.frequency(slot)] = Number{kernel[slot].re[0], kernel[slot].im[0]}.scaled(1 / double(length));
  return spectrum;
}

}  // namespace

template <class T>
MatrixShape Chirp<T>::choose(Index n) {
  const auto cost = [](Index length) { return pass_cost<T>(length, 2 * Stages<T>::cost(length) + 6); };
  MatrixShape best;
  for (Index rows = W; rows <= 512 && rows * rows <= 2 * n; rows += W) {
    const Index least = round_up(divide_up(n + frequencies_kept(n), rows), W);
    const double down = cost(rows);
    for (Index columns = least; columns <= least + least / 8; columns += W)
      best = std::min(best, {rows, columns, double(columns / W) * down + double(rows / W) * cost(columns)});
  }
  return best;
}

template <class T>
Chirp<T>::Chirp(const Axis& axis, const MatrixShape& shape)
    : size_(axis.size),
      rows_(shape.rows),
      columns_(shape.columns),
      block_stride_(rows_ | 1),  // so that a band spreads over the cache's sets
      down_(rows_),
      across_(columns_) {
  const Index length = rows_ * columns_, kept = frequencies_kept(size_);
  const std::vector<Number> c = chirp(size_), spectrum = kernel_spectrum(c, kept, length);
  of_points_ = tabulate(size_, [&](Index j) { return c[j]; });
  of_modes_ =
      tabulate(kept, [&](Index k) { return c[k] * mode_phase<double>(axis, k).conjugate().scaled(2); });
  twiddles_.reserve(length / W), filter_.reserve(length / W);
  for (Index first = 0; first < rows_; first += W) {
    Index k[W];
    for (int lane = 0; lane < W; ++lane) k[lane] = down_.frequency(first + lane);
    for (Index j = 0; j < columns_; ++j) {
      const Index along = rows_ * across_.frequency(j);
      twiddles_.push_back(in_lanes<T>([&](int lane) { return root_of_unity<double>(k[lane] * j, length); }));
      filter_.push_back(in_lanes<T>([&](int lane) { return spectrum[k[lane] + along]; }));
    }
  }
}

template <class T>
template <class Value>
typename Chirp<T>::Factors Chirp<T>::tabulate(Index size, Value value) const {
  Factors factors{size, divide_up(size, columns_), {}};
  factors.table.reserve(columns_ / W * factors.rows);
  for (Index column = 0; column < columns_; column += W)
    for (Index i = column; i < factors.rows * columns_; i += columns_)
      factors.table.push_back(
          in_lanes<T>([&](int lane) { return i + lane < size ? value(i + lane) : Number{}; }));
  return factors;
}

// Calls `visit(row, first entry, factors)` down a block of W columns. Returns the number of those rows.
template <class T>
template <class Visit>
ACFAST_INLINE Index Chirp<T>::for_each(const Factors& factors, Index block, Visit visit) const {
  const Point* const table = factors.table.data() + block * factors.rows;
  Index row = 0;
  for (Index i = block * W, end = factors.size, step = columns_; i < end; i += step, ++row)
    visit(row, i, table[row]);
  return row;
}

// The middle of the convolution, for W rows: their FFTs, the filter, and back.
template <class T>
template <bool Adjoint>
void Chirp<T>::filter_band(Point* matrix, Index band, Point* lanes) const {
  constexpr int C = chunk<T>;
  const Index columns = columns_, stride = block_stride_ * 2 * W;
  const Point *const twiddles = twiddles_.data() + band * columns, *const filter =
                                                                       filter_.data() + band * columns;
  T* rows[W];
  for (int lane = 0; lane < W; ++lane) rows[lane] = reinterpret_cast<T*>(matrix + band * W + lane);
  Point x[C];
  for (Index i = 0; i < columns; i += C) {
    load_points(rows, i / W * stride + i % W, x);
    ACFAST_UNROLL
    for (int j = 0; j < C; ++j) lanes[i + j] = x[j] * twiddles[i + j];
  }
  across_.forward(lanes);
  for (Index i = 0; i < columns; ++i) lanes[i] = lanes[i] * (Adjoint ? filter[i].conjugate() : filter[i]);
  across_.inverse(lanes);
  for (Index i = 0; i < columns; i += C) {
    ACFAST_UNROLL
    for (int j = 0; j < C; ++j) x[j] = lanes[i + j] * twiddles[i + j].conjugate();
    store_points(rows, i / W * stride + i % W, x);
  }
}

// Takes W entries at a time from `get(i, factors)`, and hands the results to `put(i, factors, results)`.
template <class T>
template <bool Adjoint, class Get, class Put>
ACFAST_INLINE void Chirp<T>::convolve(Point* matrix, Get get, Put put) const {
  const Index blocks = columns_ / W;
  for (Index block = 0; block < blocks; ++block) {
    Point* const x = matrix + block * block_stride_;
    const Index filled =
        for_each(Adjoint ? of_modes_ : of_points_, block,
                 [&](Index row, Index i, const Point& c) ACFAST_LAMBDA { x[row] = get(i, c); });
    std::fill(x + filled, x + rows_, Point{0, 0});
    down_.forward(x);
  }
  for (Index band = 0; band < rows_ / W; ++band)
    filter_band<Adjoint>(matrix, band, matrix + blocks * block_stride_);
  for (Index block = 0; block < blocks; ++block) {
    Point* const x = matrix + block * block_stride_;
    down_.inverse(x);
    for_each(Adjoint ? of_points_ : of_modes_, block,
             [&](Index row, Index i, const Point& c) ACFAST_LAMBDA { put(i, c, x[row]); });
  }
}

// The mean goes round the convolution, which would spread its round-off over all modes.
template <class T>
void Chirp<T>::to_modes(const T* points, T* modes, Point* scratch) const {
  const Index n = size_;
  Sum<T> sums;
  for_each_pack<T>(n, [&](Index i, auto lanes) ACFAST_LAMBDA { sums.add(lanes.load(points + i), lanes); });
  const double sum = sums.total();
  convolve<false>(
      scratch,
      [=, mean = T(sum / double(n))](Index j, const Point& c)
          ACFAST_LAMBDA { return c.scaled(load(points + j, int(std::min<Index>(W, n - j))) - mean); },
      [=](Index k, const Point& c, const Point& z) ACFAST_LAMBDA { store_mode_pairs(modes, n, k, z * c); });
  modes[0] = T(sum);
}

template <class T>
void Chirp<T>::to_points(const T* modes, T* points, Point* scratch) const {
  const Index n = size_;
  const auto get = [=](Index first, const Point& c) ACFAST_LAMBDA {
    const Point z = load_mode_pairs(modes, n, first) * c.conjugate();
    if (0 < first && 2 * (first + W) <= n) [[likely]]
      return z;
    // Each frequency also stands for its conjugate, unless it is its own.
    Pack<T> share(0);
    for (Index k = std::max<Index>(first, 1); k < first + W && 2 * k <= n; ++k)
      share[int(k - first)] = 2 * k < n ? 1 : 0.5;
    return z.scaled(share);
  };
  convolve<true>(scratch, get, [=, mean = modes[0]](Index j, const Point& c, const Point& z) ACFAST_LAMBDA {
    store(points + j, (z * c.conjugate()).re + mean, int(std::min<Index>(W, n - j)));
  });
}

template class Chirp<float>;
template class Chirp<double>;

}  // namespace acfast::cpu
