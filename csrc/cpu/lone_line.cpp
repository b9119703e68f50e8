#include "cpu/lone_line.h"

#include "cpu/transpose.h"

namespace acfast::cpu {

namespace {

// The even points forwards, then the odd ones backwards and times `sign`: the FFT's input between walls.
template <class T>
void fold(const T* points, T* line, Index n, T sign) {
  constexpr int W = width<T>;
  Index i = 0;
  for (Pack<T> even, odd; i + 2 * W <= n; i += 2 * W) {
    const auto both = unzip(Pack<T, 2 * W>::load(points + i));
    even.part[0] = both.part[0], odd.part[0] = both.part[1];
    even.store(line + i / 2), (sign * reversed(odd)).store(line + n - W - i / 2);
  }
  for (; i < n; ++i) line[folded(i, n)] = i % 2 ? sign * points[i] : points[i];
}

template <class T>
void unfold(const T* line, T* points, Index n, T sign) {
  constexpr int W = width<T>;
  Index i = 0;
  for (; i + 2 * W <= n; i += 2 * W) {
    const Pack<T> odd = sign * reversed(Pack<T>::load(line + n - W - i / 2));
    zip<Pack<T, 2 * W>>(Pack<T>::load(line + i / 2), odd).store(points + i);
  }
  for (; i < n; ++i) points[i] = i % 2 ? sign * line[folded(i, n)] : line[folded(i, n)];
}

}  // namespace

template <class T>
typename LoneLine<T>::Method LoneLine<T>::choose(const Axis& axis) {
  const Index n = axis.size;
  const MatrixShape factored = FourStep<T>::choose(n), prime = Rader<T>::choose(n),
                    padded = Chirp<T>::choose(n);
  if (factored < padded) return FourStep<T>(axis, factored);
  if (prime < padded) return Rader<T>(axis, prime);
  return Chirp<T>(axis, padded);
}

template <class T>
LoneLine<T>::LoneLine(const Axis& axis) : axis_(axis), method_(choose(axis)) {}

template <class T>
Index LoneLine<T>::scratch_size() const {
  return folded_size() +
         2 * W * std::visit([](const auto& method) { return method.scratch_size(); }, method_);
}

template <class T>
void LoneLine<T>::transform(T* line, Space to, T* scratch) const {
  const bool walls = !axis_.periodic();
  T* const points = walls ? scratch : line;
  Point* const work = reinterpret_cast<Point*>(scratch + folded_size());
  if (walls && to == Space::modes) fold(line, points, axis_.size, T(axis_.sign()));
  std::visit(
      [=](const auto& method) {
        to == Space::modes ? method.to_modes(points, line, work) : method.to_points(line, points, work);
      },
      method_);
  if (walls && to == Space::points) unfold(points, line, axis_.size, T(axis_.sign()));
}

template class LoneLine<float>;
template class LoneLine<double>;

}  // namespace acfast::cpu
