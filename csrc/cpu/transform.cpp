#include "cpu/transform.h"

#include <numbers>

namespace acfast::cpu {

template <class T>
Transform<T>::Transform(const Axis& axis)
    : axis_(axis), fft_(axis.size), row_of_(axis.size), row_of_mode_(axis.size) {
  using std::numbers::pi, std::numbers::sqrt2;
  const Index n = axis.size;
  for (Index i = 0; i < n; ++i) {
    const Index j = fft_.points[i];
    row_of_[axis.periodic() ? j : unfolded(j, n)] = i;
    const Index k = fft_.frequencies[i];
    eigenvalues_.push_back(std::pow(2 * std::sin(pi * double(axis.half_waves(k)) / double(2 * n)), 2));
    row_of_mode_[k] = i;
  }
  for (Index i = 0; i < n; ++i) {
    const Index k = fft_.frequencies[i];
    const double angle = pi * axis.mode_angle(k);
    if (0 < k && k < n - k)
      pairs_.push_back({i, row_of_mode_[n - k], T(std::cos(angle) / sqrt2), T(std::sin(angle) / sqrt2)});
  }
}

template <class T>
std::shared_ptr<const Transform<T>> Transform<T>::along(const Axis& axis) {
  constexpr std::size_t most_plans = 8;
  constexpr Index longest = 1 << 15;
  thread_local std::vector<std::shared_ptr<const Transform>> cache;
  for (const auto& plan : cache)
    if (plan->axis_.size == axis.size && plan->axis_.boundary == axis.boundary) return plan;
  const auto plan = std::make_shared<const Transform>(axis);
  if (axis.size > longest) return plan;
  if (cache.size() == most_plans) cache.erase(cache.begin());
  return cache.emplace_back(plan);
}

template <class T>
void Transform<T>::negate_odd_points(Point* x) const {
  if (axis_.sign() > 0) return;
  for (Index i = 1, n = axis_.size; i < n; i += 2) x[row_of_[i]] = x[row_of_[i]].scaled(T(-1));
}

// Here a `Point` also serves as a pair of real numbers, one for each of its two lines.
template <class T>
void Transform<T>::forward(T* rows, T* scratch) const {
  Point* const x = reinterpret_cast<Point*>(rows);
  negate_odd_points(x);
  fft_.forward(x, reinterpret_cast<Point*>(scratch));
  for (const Pair& pair : pairs_) {
    Point &p = x[pair.first], &q = x[pair.second];
    const Point real = p + q, imaginary{p.im - q.im, q.re - p.re};
    const T c = pair.cosine, s = pair.sine;
    p = real.scaled(c) + imaginary.scaled(s);
    q = real.scaled(s) - imaginary.scaled(c);
  }
}

template <class T>
void Transform<T>::inverse(T* rows, T* scratch) const {
  Point* const x = reinterpret_cast<Point*>(rows);
  for (const Pair& pair : pairs_) {
    Point &p = x[pair.first], &q = x[pair.second];
    const T c = pair.cosine, s = pair.sine;
    const Point real = p.scaled(c) + q.scaled(s);
    const Point imaginary = p.scaled(s) - q.scaled(c);
    p = real.plus_i(imaginary);
    q = real.minus_i(imaginary);
  }
  fft_.inverse(x, reinterpret_cast<Point*>(scratch));
  negate_odd_points(x);
}

template class Transform<float>;
template class Transform<double>;

}  // namespace acfast::cpu
