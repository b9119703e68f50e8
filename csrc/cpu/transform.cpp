#include "cpu/transform.h"

namespace acfast::cpu {

template <class T>
Transform<T>::Transform(const Axis& axis)
    : axis_(axis), fft_(axis.size), row_of_(axis.size), pairs_(axis.size / 2 + 1) {
  using std::numbers::pi;
  const Index n = axis.size;
  for (Index i = 0; i < n; ++i) {
    const Index j = fft_.points[i], k = fft_.frequencies[i];
    row_of_[axis.periodic() ? j : unfolded(j, n)] = i;
    eigenvalues_.push_back(std::pow(2 * std::sin(pi * double(axis.half_waves(k)) / double(2 * n)), 2));
    if (k == 0 || 2 * k >= n) pairs_[(n - k) % n].second = i;
    if (2 * k > n) continue;
    const Complex<T> phase = mode_phase<T>(axis, k);
    pairs_[k].first = i, pairs_[k].cosine = phase.re, pairs_[k].sine = phase.im;
  }
  for (const Index k : fft_.frequencies)
    if (0 < k && 2 * k < n) by_row_.push_back(pairs_[k]);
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
template <class Change>
ACFAST_INLINE void Transform<T>::for_each_pair(Point* x, Change change) const {
  for (const Pair& pair : by_row_) {
    Point &first = x[pair.first], &second = x[pair.second];
    Point p{first.re, first.im}, q{second.re, second.im};
    change(pair, p, q);
    first.re = p.re, first.im = p.im, second.re = q.re, second.im = q.im;
  }
}

template <class T>
void Transform<T>::forward(T* rows, T* scratch) const {
  to_frequencies(rows, scratch);
  Point* const x = reinterpret_cast<Point*>(rows);
  axis_.periodic()
      ? for_each_pair(x, [](Pair, Point& p, Point& q) ACFAST_LAMBDA { Pair::separate(p, q); })
      : for_each_pair(x, [](Pair pair, Point& p, Point& q) ACFAST_LAMBDA { pair.to_modes(p, q); });
}

template <class T>
void Transform<T>::inverse(T* rows, T* scratch) const {
  Point* const x = reinterpret_cast<Point*>(rows);
  const auto unite_halves = [](Pair, Point& p, Point& q) ACFAST_LAMBDA {
    p = p.scaled(T(0.5)), q = q.scaled(T(0.5)), Pair::unite(p, q);
  };
  axis_.periodic()
      ? for_each_pair(x, unite_halves)
      : for_each_pair(x, [](Pair pair, Point& p, Point& q) ACFAST_LAMBDA { pair.to_frequencies(p, q); });
  from_frequencies(rows, scratch);
}

template class Transform<float>;
template class Transform<double>;

}  // namespace acfast::cpu
