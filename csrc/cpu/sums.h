// Evaluates a combination of vectors and weights along a run of modes.
#pragma once

#include "core/runge_kutta.h"
#include "cpu/pack.h"

namespace acfast::cpu {

// A combination whose groups, which each share a weight, have `Sizes` terms. If it is `Plain`, the last group
// has no weight. With that known, a loop holds the terms in registers, and has no branches.
template <bool Plain, int... Sizes>
struct Grouping {
  static constexpr int terms = (Sizes + ...), groups = sizeof...(Sizes), size[] = {Sizes...};

  template <class T>
  static bool fits(const Terms<T>& sum) {
    bool fit = sum.terms == terms;
    for (int g = 0, t = 0; fit && g < groups; t += size[g++]) {
      fit = (sum.term[t].weight < 0) == (Plain && g == groups - 1);
      for (int i = 1; i < size[g]; ++i) fit &= sum.term[t + i].weight == sum.term[t].weight;
    }
    return fit;
  }

  template <class T, class Visit>
  ACFAST_INLINE static void for_each(const Terms<T>& sum, const T* weights, const T* vectors, Index n,
                                     Visit visit) {
    const T *weight[groups], *vector[terms];
    T coefficient[terms];
    ACFAST_UNROLL
    for (int t = 0; t < terms; ++t)
      vector[t] = vectors + sum.term[t].vector, coefficient[t] = sum.term[t].coefficient;
    ACFAST_UNROLL
    for (int g = 0, t = 0; g < groups - Plain; t += size[g++]) weight[g] = weights + sum.term[t].weight;
    for (Index i = 0; i < n; i += 2 * width<T>) {
      using V = typename DoubleLanes<T>::V;
      V total;
      ACFAST_UNROLL
      for (int g = 0, t = 0; g < groups; t += size[g++]) {
        V group = coefficient[t] * V::load(vector[t] + i);
        ACFAST_UNROLL
        for (int k = t + 1; k < t + size[g]; ++k) group = group + coefficient[k] * V::load(vector[k] + i);
        if (g < groups - Plain) group = V::load(weight[g] + i) * group;
        total = g == 0 ? group : total + group;
      }
      visit(i, DoubleLanes<T>{}, total);
    }
  }
};

template <class... Groupings>
struct AnyOf {
  static constexpr int count = sizeof...(Groupings);

  // The number of the one that fits, or `count`.
  template <class T>
  static int find(const Terms<T>& sum) {
    int i = 0;
    (void)((Groupings::fits(sum) || (++i, false)) || ...);
    return i;
  }

  template <class Use>
  ACFAST_INLINE static void with(int number, Use use) {
    int i = 0;
    (void)((number == i++ && (use(Groupings{}), true)) || ...);
  }
};

// Those of fourth-order exponential schemes, which take most steps. Any other sum is read term by term.
using StageGroupings =
    AnyOf<Grouping<true, 1, 1, 1>, Grouping<true, 2, 1, 1, 1>, Grouping<true, 4, 4, 1, 1, 1>>;
using EstimateGroupings = AnyOf<Grouping<false, 2>, Grouping<false, 3>, Grouping<false, 2, 2>>;

// A combination whose terms name offsets from a member's first weight and vector.
template <class T, class Common>
class LocatedSum {
 public:
  void locate(const Combination& from, Index weight_stride, Index vector_stride) {
    for (; sum_.terms < from.terms; ++sum_.terms) {
      const auto [weight, vector, coefficient] = from.term[sum_.terms];
      sum_.term[sum_.terms] = {weight < 0 ? -1 : weight * weight_stride, vector * vector_stride,
                               T(coefficient)};
    }
    grouping_ = Common::find(sum_);
  }

  bool empty() const { return sum_.terms == 0; }

  // Calls `visit(i, lanes, sum)` for n modes.
  template <class Visit>
  ACFAST_INLINE void for_each(const T* weights, const T* vectors, Index n, Visit visit) const {
    constexpr int W = width<T>;
    Index i = 0;
    Common::with(grouping_, [&](auto grouping) ACFAST_LAMBDA {
      grouping.for_each(sum_, weights, vectors, i = n - n % (2 * W), visit);
    });
    const auto by_terms = [&](auto lanes) ACFAST_LAMBDA {
      const auto in = [=](const T* array) ACFAST_LAMBDA {
        return [=](Index offset) ACFAST_LAMBDA { return lanes.load(array + offset); };
      };
      visit(i, lanes, sum_.template sum<T>(in(weights + i), in(vectors + i)));
    };
    for (; i + 4 * W <= n; i += 4 * W) by_terms(Lanes<T, 4 * W>{});  // these share the cost of reading a term
    for (; i < n; i += W) by_terms(Lanes<T>{int(std::min<Index>(W, n - i))});
  }

 private:
  Terms<T> sum_;
  int grouping_;
};

}  // namespace acfast::cpu
