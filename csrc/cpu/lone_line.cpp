#include "cpu/lone_line.h"

namespace acfast::cpu {

template <class T>
LoneLine<T>::Plan::Plan(const Axis& axis)
    : axis(axis), rows(axis.size / W), down(rows), across(W), row_of(rows) {
  for (Index i = 0; i < rows; ++i) row_of[down.frequencies[i]] = i;
  for (int l = 0; l < W; ++l) first_mode[l] = across.frequency(l) * rows;
  for (Index i = 0; i < axis.size; ++i) {
    const Complex<T> root = root_of_unity<T>(i / rows * (i % rows), axis.size), half = mode_phase<T>(axis, i);
    twiddle[0].push_back(root.re), twiddle[1].push_back(root.im);
    phase[0].push_back(2 * half.re), phase[1].push_back(2 * half.im);
  }
}

template <class T>
LoneLine<T>::LoneLine(const Plan& plan)
    : plan_(plan), rows_(storage_.reserve(plan.rows + plan.down.scratch_size())) {}

template <class T>
const T* LoneLine<T>::in_order(const T* points) {
  if (plan_.axis.periodic()) return points;
  const Index n = plan_.axis.size;
  T* const reordered = reordered_.reserve(n);
  for (Index i = 0; i < n; i += 2)
    reordered[folded(i, n)] = points[i], reordered[folded(i + 1, n)] = points[i + 1];
  return reordered;
}

template <class T>
void LoneLine<T>::load(const LineSet<T>& line, Space space) {
  if ((space_ = space) == Space::modes) return move_modes<true>(const_cast<T*>(line.first));
  const T* const points = in_order(line.first);
  for (Index i = 0; i < plan_.rows; ++i) rows_[i] = {V::load(points + plan_.down.points[i] * W), 0};
}

template <class T>
void LoneLine<T>::store(const LineSet<T>& line, Space space) {
  T* const out = const_cast<T*>(line.first);
  if (space == Space::modes) return move_modes<false>(out);
  const Index n = plan_.axis.size;
  T* const points = plan_.axis.periodic() ? out : reordered_.reserve(n);
  for (Index i = 0; i < plan_.rows; ++i) rows_[i].re.store(points + plan_.down.points[i] * W);
  if (points == out) return;
  for (Index i = 0; i < n; i += 2) out[i] = points[folded(i, n)], out[i + 1] = points[folded(i + 1, n)];
}

// They make up the second half of the FFT's order.
template <class T>
void LoneLine<T>::negate_odd_points() {
  for (Index i = 0; i < plan_.rows && plan_.axis.sign() < 0; ++i) {
    const Index even = plan_.axis.size / 2 - plan_.down.points[i] * W;
    rows_[i].re = select(V::first(even), rows_[i].re, -rows_[i].re);
  }
}

template <class T>
void LoneLine<T>::transform(Space to) {
  Point* const scratch = rows_ + plan_.rows;
  if ((space_ = to) == Space::modes) return negate_odd_points(), plan_.down.forward(rows_, scratch);
  plan_.down.inverse(rows_, scratch);
  for (Index i = 0; i < plan_.rows; ++i) rows_[i].im = 0;
  negate_odd_points();
}

// W frequencies of `down` at a time come into the lanes. The last block steps back, if it has to.
template <class T>
template <bool Load>
void LoneLine<T>::move_modes(T* modes) {
  const Index m = plan_.rows;
  const auto table = [](const std::vector<T>(&parts)[2], Index i)
                         ACFAST_LAMBDA { return Point{V::load(&parts[0][i]), V::load(&parts[1][i])}; };
  for (Index next = 0; next < m; next += W) {
    const Index k = std::min(next, m - W);
    Point block[W];
    const auto transpose = [&](int part) ACFAST_LAMBDA {
      const auto row = [&](int lane) ACFAST_LAMBDA {
        return reinterpret_cast<T*>(rows_ + plan_.row_of[k + lane]) + part * W;
      };
      const auto column = rows_at(reinterpret_cast<T*>(block) + part * W, 2 * W);
      Load ? scatter<T, W>(row, W, column) : gather<T, W>(row, W, column);
    };
    if (Load) {
      for (int l = 0; l < W; ++l) {
        const Index mode = plan_.first_mode[l] + k;
        block[l] = table(plan_.phase, mode).scaled(V::load(modes + mode));
      }
      plan_.across.inverse(block);
      for (int l = 1; l < W; ++l) block[l] = block[l] * table(plan_.twiddle, l * m + k).conjugate();
      transpose(0), transpose(1);
    } else {
      transpose(0), transpose(1);
      for (int l = 1; l < W; ++l) block[l] = block[l] * table(plan_.twiddle, l * m + k);
      plan_.across.forward(block);
      for (int l = 0; l < W; ++l) {
        const Index mode = plan_.first_mode[l] + k;
        (block[l] * table(plan_.phase, mode).conjugate()).re.store(modes + mode);
      }
    }
  }
}

template class LoneLine<float>;
template class LoneLine<double>;

}  // namespace acfast::cpu
