// The mean of a field and its variation about that, from its modes.
#pragma once

#include "core/runge_kutta.h"
#include "cpu/slabs.h"

namespace acfast::cpu {

// Both are projections: on the constant field of unit length, and on all that is orthogonal to it.
template <class T>
class Mean {
 public:
  explicit Mean(const Grid& grid) : grid_(grid) {
    for (const Axis& axis : grid.axis) has_sines_ |= axis.sign() < 0;
    for (int a = 0; a < 3 && has_sines_; ++a) constant_[a] = cached_plan<Constant>(grid.axis[a]);
  }

  // Adds a span's share of the new state's mean, and of its change.
  void project(const T* old_state, const T* state, Span span, ModalTotals& totals) const {
    if (!has_sines_) {
      if (span.begin == 0) totals.mean += state[0], totals.mean_change += double(state[0]) - old_state[0];
      return;
    }
    for_each_row(span, [&](Index first, const T* constant, double factor) {
      Register<double> mean{}, change{};
      for_each_pack<T>(factor == 0 ? 0 : grid_.axis[0].size, [&](Index i, auto lanes) ACFAST_LAMBDA {
        const auto c = lanes.load(constant + i), x = lanes.load(state + first + i);
        add_lanes(mean, c * x), add_lanes(change, c * (x - lanes.load(old_state + first + i)));
      });
      totals.mean += factor * total(mean), totals.mean_change += factor * total(change);
    });
  }

  // The sum of squares of a span's modes, less their share of the whole `mean`.
  double variation(const T* state, double mean, Span span) const {
    Register<double> sum{};
    if (!has_sines_) {
      const Index first = std::max<Index>(span.begin, 1);
      for_each_pack<T>(span.begin + span.size - first, [&](Index i, auto lanes) ACFAST_LAMBDA {
        add_squares(sum, lanes.load(state + first + i));
      });
      return total(sum);
    }
    for_each_row(span, [&](Index first, const T* constant, double factor) {
      for_each_pack<T>(grid_.axis[0].size, [&, share = T(factor * mean)](Index i, auto lanes) ACFAST_LAMBDA {
        add_squares(sum, lanes.load(state + first + i) - share * lanes.load(constant + i));
      });
    });
    return total(sum);
  }

 private:
  struct Constant {
    static constexpr Index most_cached_points = 1 << 22;  // for `cached_plan`
    std::vector<T> modes;

    explicit Constant(const Axis& axis) : modes(axis.size) {
      const auto sine = [](double x) { return std::sin(std::numbers::pi * x); };
      for (Index k = 0; k < axis.size; ++k) modes[k] = T(constant_mode(axis, k, sine));
    }
  };

  // Calls `visit(first mode, the constant along a row, its factor for this row)`.
  template <class Visit>
  ACFAST_INLINE void for_each_row(Span span, Visit visit) const {
    const Index nx = grid_.axis[0].size, ny = grid_.axis[1].size;
    for (Index row = span.begin / nx; row * nx < span.begin + span.size; ++row)
      visit(row * nx, constant_[0]->modes.data(),
            double(constant_[1]->modes[row % ny]) * constant_[2]->modes[row / ny]);
  }

  const Grid& grid_;
  bool has_sines_ = false;
  std::shared_ptr<const Constant> constant_[3];
};

}  // namespace acfast::cpu
