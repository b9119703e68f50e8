#include "cpu/transform.h"

#include <numbers>

namespace acfast::cpu {

template <class T>
Transform<T>::Transform(const Axis& axis)
    : axis_(axis), fft_(axis.size), row_of_(axis.size), pairs_(axis.size / 2 + 1) {
  using std::numbers::pi, std::numbers::sqrt2;
  const Index n = axis.size;
  for (Index i = 0; i < n; ++i) {
    const Index j = fft_.points[i], k = fft_.frequencies[i];
    row_of_[axis.periodic() ? j : unfolded(j, n)] = i;
    eigenvalues_.push_back(std::pow(2 * std::sin(pi * double(axis.half_waves(k)) / double(2 * n)), 2));
    if (k == 0 || 2 * k >= n) pairs_[(n - k) % n].second = i;
    if (2 * k > n) continue;
    const double angle = pi * axis.mode_angle(k);
    const bool diagonal = axis.mode_angle(k) == 0.25;  // where rounding would be felt in every mode alike
    pairs_[k].first = i;
    pairs_[k].cosine = T(diagonal ? 0.5 : std::cos(angle) / sqrt2);
    pairs_[k].sine = T(diagonal ? 0.5 : std::sin(angle) / sqrt2);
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

template <class T>
void Transform<T>::to_frequencies(T* rows, T* scratch) const {
  negate_odd_points(reinterpret_cast<Point*>(rows));
  fft_.forward(reinterpret_cast<Point*>(rows), reinterpret_cast<Point*>(scratch));
}

template <class T>
void Transform<T>::from_frequencies(T* rows, T* scratch) const {
  fft_.inverse(reinterpret_cast<Point*>(rows), reinterpret_cast<Point*>(scratch));
  negate_odd_points(reinterpret_cast<Point*>(rows));
}

template <class T>
void Transform<T>::forward(T* rows, T* scratch) const {
  to_frequencies(rows, scratch);
  Point* const x = reinterpret_cast<Point*>(rows);
  for (const Pair pair : pairs_) {
    Point p = x[pair.first], q = x[pair.second];
    pair.to_modes(p, q);
    x[pair.first] = p, x[pair.second] = q;
  }
}

template <class T>
void Transform<T>::inverse(T* rows, T* scratch) const {
  Point* const x = reinterpret_cast<Point*>(rows);
  for (const Pair pair : pairs_) {
    Point p = x[pair.first], q = x[pair.second];
    pair.to_frequencies(p, q);
    x[pair.first] = p, x[pair.second] = q;
  }
  from_frequencies(rows, scratch);
}

template class Transform<float>;
template class Transform<double>;

}  // namespace acfast::cpu
