#include "cpu/rader.h"

#include "cpu/buffer.h"
#include "cpu/mode_pairs.h"

namespace acfast::cpu {

namespace {

// Calls `change(pairs, factors)` on the modes from 1 up, and copies mode 0. The lines must not overlap.
template <class T, class Point, class Change>
void change_pairs(const T* from, T* to, Index n, const std::vector<Point>& table, Change change) {
  Index k = 1;
  for (const Point& factors : table) {
    store_mode_pairs(to, n, k, change(load_mode_pairs(from, n, k), factors));
    k += width<T>;
  }
  to[0] = from[0];
}

// The table for that, from `value(k)`.
template <class T, class Value>
std::vector<Complex<Pack<T>>> for_pairs(Index n, Value value) {
  std::vector<Complex<Pack<T>>> table;
  for (Index k = 1; 2 * k <= n; k += width<T>)
    table.push_back(in_lanes<T>([&](int lane) { return value(k + lane); }));
  return table;
}

template <class T>
void permute(const T* from, const std::vector<std::int32_t>& order, T* to) {
  for (const std::int32_t i : order) *to++ = from[i];
}

}  // namespace

template <class T>
MatrixShape Rader<T>::choose(Index n) {
  if (n > std::numeric_limits<std::int32_t>::max() || !is_prime(n)) return {};
  const MatrixShape shape = FourStep<T>::choose(n - 1);
  return {shape.rows, shape.columns, 2.4 * shape.cost + double(n) * (1.4 + 4.0 / W)};
}

template <class T>
Rader<T>::Rader(const Axis& axis, const MatrixShape& shape)
    : size_(axis.size), shorter_(Axis{axis.size - 1}, shape), logarithms_(axis.size - 1) {
  const Index m = size_ - 1;
  std::vector<double> h;
  for (const Index power : generator_powers(size_)) {
    logarithms_[power - 1] = std::int32_t(powers_.size());
    powers_.push_back(std::int32_t(power));
    const Complex<double> root = root_of_unity<double>(power, size_);
    h.push_back(root.re + root.im);
  }

  // A pair of Hartley's modes is 1 - i times its frequency, and a correlation conjugates that of the line.
  const FourStep<double> precise(Axis{m}, shape);
  Buffer<FourStep<double>::Point> scratch;
  precise.to_modes(h.data(), h.data(), scratch.reserve(precise.scratch_size()));
  filter_ = for_pairs<T>(m, [&](Index k) {
    return (Complex<double>{h[k], -h[m - k]} * Complex<double>{1, -1}).scaled(0.5 / double(m));
  });
  if (axis.periodic()) return;
  rotations_ = for_pairs<T>(
      size_, [&](Index k) { return mode_phase<double>(axis, k).conjugate() * Complex<double>{1, 1}; });
}

template <class T>
void Rader<T>::hartley(const T* from, T* to, Point* scratch) const {
  const Index m = size_ - 1;
  T *const line = reinterpret_cast<T*>(scratch), *const modes = reinterpret_cast<T*>(scratch + line_size());
  Point* const work = scratch + 2 * line_size();
  const T first = from[0];
  permute(from, powers_, line);
  shorter_.to_modes(line, line, work);
  const T others = line[0];
  change_pairs(line, modes, m, filter_,
               [](Point x, Point filter) ACFAST_LAMBDA { return x.conjugate() * filter; });
  modes[0] = first - others / T(m);  // h sums to -1 over the powers
  shorter_.to_points(modes, line, work);
  permute(line, logarithms_, to + 1);
  to[0] = first + others;
}

template <class T>
void Rader<T>::to_modes(const T* points, T* modes, Point* scratch) const {
  if (rotations_.empty()) return hartley(points, modes, scratch);
  T* const between = reinterpret_cast<T*>(scratch + line_size());
  hartley(points, between, scratch);
  change_pairs(between, modes, size_, rotations_, [](Point x, Point turn) ACFAST_LAMBDA { return x * turn; });
}

template <class T>
void Rader<T>::to_points(const T* modes, T* points, Point* scratch) const {
  if (rotations_.empty()) return hartley(modes, points, scratch);
  T* const between = reinterpret_cast<T*>(scratch + line_size());
  change_pairs(modes, between, size_, rotations_,
               [](Point x, Point turn) ACFAST_LAMBDA { return x * turn.conjugate(); });
  hartley(between, points, scratch);
}

template class Rader<float>;
template class Rader<double>;

}  // namespace acfast::cpu
