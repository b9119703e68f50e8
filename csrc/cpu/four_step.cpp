#include "cpu/four_step.h"

#include "cpu/mode_pairs.h"
#include "cpu/transpose.h"

namespace acfast::cpu {

template <class T>
MatrixShape FourStep<T>::choose(Index n) {
  const auto shape = [n](Index rows) {
    const Index columns = n / rows, blocks = divide_up(columns, 2 * W), bands = divide_up(rows / 2 + 1, W);
    return MatrixShape{rows, columns,
                       double(blocks) * pass_cost<T>(rows, Fft<T>::cost(rows) + 2) +
                           double(bands) * pass_cost<T>(columns, Fft<T>::cost(columns) + 6)};
  };
  MatrixShape best;
  for (Index factor = W; factor * factor <= n; ++factor)
    if (n % factor == 0) best = std::min({best, shape(factor), shape(n / factor)});
  return best;
}

// Between walls, the angle of mode k₁ + rows k₂ is a sum. Its first term joins the twiddles.
template <class T>
FourStep<T>::FourStep(const Axis& axis, const MatrixShape& shape)
    : rows_(shape.rows),
      columns_(shape.columns),
      blocks_(divide_up(columns_, 2 * W)),
      bands_(divide_up(rows_ / 2 + 1, W)),
      block_stride_(rows_ | 1),  // so that a band spreads over the cache's sets
      down_(rows_),
      across_(columns_),
      slot_of_row_(rows_),
      slot_of_column_(columns_) {
  for (Index slot = 0; slot < rows_; ++slot) slot_of_row_[down_.frequencies[slot]] = slot;
  for (Index slot = 0; slot < columns_; ++slot) slot_of_column_[across_.points[slot]] = slot;
  twiddles_.reserve(bands_ * columns_);
  for (Index band = 0; band < bands_; ++band)
    for (Index column = 0; column < columns_; ++column)
      twiddles_.push_back(in_lanes<T>([&](int lane) {
        return root_of_unity<double>((first_row(band) + lane) * (4 * column + !axis.periodic()),
                                     4 * axis.size);
      }));
  for (const Index k : across_.frequencies)
    phases_.push_back(k > 0 || axis.periodic() ? mode_phase<T>(axis, rows_ * k)
                                               : Complex<T>{T(1 / std::numbers::sqrt2), 0});
}

// Between the blocks, with a column in each lane, and one band with a row in each. The band comes out twice
// too large.
template <class T>
template <bool ToBand>
void FourStep<T>::transpose(Point* matrix, Index band, Point* lanes) const {
  using Pair = typename Transform<T>::Pair;
  constexpr int C = chunk<T>;
  T *rows[W], *partners[W];
  for (int lane = 0; lane < W; ++lane) {
    const Index k = first_row(band) + lane;
    rows[lane] = reinterpret_cast<T*>(matrix + slot_of_row_[k]);
    partners[lane] = reinterpret_cast<T*>(matrix + slot_of_row_[k > 0 ? rows_ - k : 0]);
  }
  const Point* const twiddles = twiddles_.data() + band * columns_;
  const Index* const slot = slot_of_column_.data();
  for (Index block = 0, blocks = blocks_; block < blocks; ++block) {
    const Index first = first_column(block, 0), second = first_column(block, 1);
    const Index offset = block * block_stride_ * 2 * W;
    for (int i = 0; i < W; i += C) {
      Point p[C], q[C];
      if (ToBand) load_points(rows, offset + i, p), load_points(partners, offset + i, q);
      ACFAST_UNROLL
      for (int j = 0; j < C; ++j) {
        const Index a = first + i + j, b = second + i + j;
        if (ToBand) {
          Pair::separate(p[j], q[j]);
          lanes[slot[a]] = Point{p[j].re, q[j].re} * twiddles[a];
          lanes[slot[b]] = Point{p[j].im, q[j].im} * twiddles[b];
        } else {
          const Point x = lanes[slot[a]] * twiddles[a].conjugate(),
                      y = lanes[slot[b]] * twiddles[b].conjugate();
          p[j] = {x.re, y.re}, q[j] = {x.im, y.im};
          Pair::unite(p[j], q[j]);
        }
      }
      if (!ToBand) store_points(partners, offset + i, q), store_points(rows, offset + i, p);
    }
  }
}

template <class T>
void FourStep<T>::to_modes(const T* points, T* modes, Point* scratch) const {
  const Index rows = rows_, columns = columns_;
  Point *const lanes = scratch + blocks_ * block_stride_, *const work = lanes + columns;
  const Index *const order = down_.points.data(), *const frequencies = across_.frequencies.data();
  const Complex<T>* const phases = phases_.data();
  for (Index block = 0; block < blocks_; ++block) {
    Point* const x = scratch + block * block_stride_;
    const T *const re = points + first_column(block, 0), *const im = points + first_column(block, 1);
    for (Index i = 0; i < rows; ++i)
      x[i] = {Pack<T>::load(re + order[i] * columns), Pack<T>::load(im + order[i] * columns)};
    down_.forward(x, work);
  }
  T sum = 0;
  for (Index band = 0; band < bands_; ++band) {
    transpose<true>(scratch, band, lanes);
    across_.forward(lanes, work);
    if (band == 0) sum = lanes[0].re[0] / 2;
    for (Index i = 0, k = first_row(band); i < columns; ++i)
      store_mode_pairs(modes, rows * columns, k + rows * frequencies[i], lanes[i] * phases[i].conjugate());
  }
  modes[0] = sum;
}

template <class T>
void FourStep<T>::to_points(const T* modes, T* points, Point* scratch) const {
  const Index rows = rows_, columns = columns_;
  Point *const lanes = scratch + blocks_ * block_stride_, *const work = lanes + columns;
  const Index *const order = down_.points.data(), *const frequencies = across_.frequencies.data();
  const Complex<T>* const phases = phases_.data();
  for (Index band = 0; band < bands_; ++band) {
    for (Index i = 0, k = first_row(band); i < columns; ++i)
      lanes[i] = load_mode_pairs(modes, rows * columns, k + rows * frequencies[i]) * phases[i];
    if (band == 0) {
      const auto first = Pack<T>::first(1);
      lanes[0] = {select(first, modes[0], lanes[0].re), select(first, T(0), lanes[0].im)};
    }
    across_.inverse(lanes, work);
    transpose<false>(scratch, band, lanes);
  }
  for (Index block = 0; block < blocks_; ++block) {
    Point* const x = scratch + block * block_stride_;
    T *const re = points + first_column(block, 0), *const im = points + first_column(block, 1);
    down_.inverse(x, work);
    for (Index i = 0; i < rows; ++i)
      x[i].re.store(re + order[i] * columns), x[i].im.store(im + order[i] * columns);
  }
}

template class FourStep<float>;
template class FourStep<double>;

}  // namespace acfast::cpu
