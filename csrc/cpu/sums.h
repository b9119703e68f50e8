// Evaluates a combination of vectors and weights along a run of modes.
#pragma once

#include <span>
#include <tuple>

#include "core/runge_kutta.h"
#include "cpu/pack.h"

namespace acfast::cpu {

// A term's coefficient, and the places in its combination where its weight and its vector first occur.
struct Term {
  int weight, vector;  // a negative weight stands for 1
  double coefficient;
};

// A combination that the compiler knows. It holds each pointer once, spends no multiplication on a
// coefficient of 1, and has no branches.
template <Term... Known>
struct KnownSum {
  static constexpr int terms = sizeof...(Known);
  static constexpr Term known[] = {Known...};

  template <class T>
  static bool fits(const Terms<T>& sum) {
    bool fit = sum.terms == terms;
    for (int t = 0; fit && t < terms; ++t) {
      const auto [weight, vector, coefficient] = known[t];
      fit = (weight < 0 ? sum.term[t].weight < 0
                        : sum.term[t].weight == sum.term[weight].weight && sum.term[t].weight >= 0) &&
            sum.term[t].vector == sum.term[vector].vector && sum.term[t].coefficient == coefficient;
    }
    return fit;
  }

  // Returns the sum as a function of the lanes, and of the offsets in the vectors and in the weights.
  template <class T>
  ACFAST_INLINE static auto bind(const Terms<T>& sum, const T* weights, const T* vectors) {
    const T *weight[terms], *vector[terms];
    ACFAST_UNROLL
    for (int t = 0; t < terms; ++t)
      weight[t] = weights + std::max<Index>(sum.term[t].weight, 0), vector[t] = vectors + sum.term[t].vector;
    return [=](auto lanes, Index i, Index w) ACFAST_LAMBDA {
      return up_to<T, terms - 1>([&](int t) ACFAST_LAMBDA { return lanes.load(weight[t] + w); },
                                 [&](int t) ACFAST_LAMBDA { return lanes.load(vector[t] + i); });
    };
  }

 private:
  // The terms up to `Last`. Its coefficient, a power of two, is drawn out of all that share its weight.
  template <class T, int Last, class Weight, class Vector>
  ACFAST_INLINE static auto up_to(Weight weight, Vector vector) {
    constexpr Term last = known[Last];
    constexpr int first = last.weight < 0 ? Last : last.weight;
    auto group = vector(last.vector);
    ACFAST_UNROLL
    for (int t = Last - 1; t >= first; --t)
      group = group + T(known[t].coefficient / last.coefficient) * vector(known[t].vector);
    group = last.weight < 0 ? T(last.coefficient) * group : (T(last.coefficient) * weight(first)) * group;
    if constexpr (first == 0)
      return group;
    else
      return up_to<T, first - 1>(weight, vector) + group;
  }
};

// Any other is read term by term.
struct AnySum {
  template <class T>
  ACFAST_INLINE static auto bind(const Terms<T>& sum, const T* weights, const T* vectors) {
    return [&sum, weights, vectors](auto lanes, Index i, Index w) ACFAST_LAMBDA {
      const auto in = [=](const T* array) ACFAST_LAMBDA {
        return [=](Index offset) ACFAST_LAMBDA { return lanes.load(array + offset); };
      };
      return sum.template sum<T>(in(weights + w), in(vectors + i));
    };
  }
};

// The sums of ETDRK4, which takes most steps.
namespace etdrk4 {

using Stages = std::tuple<
    KnownSum<Term{0, 0, 0.5}, Term{1, 1, 1}, Term{-1, 1, 1}>,
    KnownSum<Term{0, 0, -1}, Term{0, 1, 1}, Term{2, 0, 0.5}, Term{3, 3, 1}, Term{-1, 3, 1}>,
    KnownSum<Term{0, 0, -2}, Term{0, 1, 2}, Term{2, 0, 1}, Term{3, 3, 1}, Term{-1, 3, 1}>,
    KnownSum<Term{0, 0, 4}, Term{0, 1, -4}, Term{0, 2, -4}, Term{0, 3, 4}, Term{4, 0, -3}, Term{4, 1, 2},
             Term{4, 2, 2}, Term{4, 3, -1}, Term{8, 0, 1}, Term{9, 9, 1}, Term{-1, 9, 1}>>;
using Error = KnownSum<Term{0, 0, -4}, Term{0, 1, 4}, Term{2, 0, 1}, Term{2, 1, -1}>;
using FirstDifference = KnownSum<Term{0, 0, -1}, Term{0, 1, 1}>;
using SecondDifference = KnownSum<Term{0, 0, 1}, Term{0, 1, 1}, Term{0, 2, -2}>;

}  // namespace etdrk4

// The combinations of a program, with terms that name offsets from the first weight and the first vector.
template <class T>
class Sums {
 public:
  Sums(const Program& program, Index weight_stride, Index vector_stride) {
    const auto locate = [=](const Combination& from, Terms<T>& sum) {
      for (const auto [weight, vector, coefficient] : std::span(from.term, from.terms))
        sum.term[sum.terms++] = {weight < 0 ? -1 : weight * weight_stride, vector * vector_stride,
                                 T(coefficient)};
    };
    for (int s = 0; s < program.stages; ++s) {
      locate(program.stage[s].sum, stage_[s]);
      int& i = known_stage_[s] = 0;
      std::apply([&](auto... known) { return ((known.fits(stage_[s]) || (++i, false)) || ...); },
                 etdrk4::Stages{});
    }
    for (int e = 0; e < Program::estimates; ++e) locate(program.estimate[e], estimate_[e]);
    knows_estimates_ = etdrk4::Error::fits(estimate_[0]) && etdrk4::FirstDifference::fits(estimate_[1]) &&
                       etdrk4::SecondDifference::fits(estimate_[2]);
  }

  // Calls `use(sum, whether it is known)`, with a sum as `bind` returns it.
  template <class Use>
  ACFAST_INLINE void with_stage(int s, const T* weights, const T* vectors, Use use) const {
    const auto use_known = [&](auto... known) ACFAST_LAMBDA {
      int i = 0;
      return ((known_stage_[s] == i++ &&
               (use(known.bind(stage_[s], weights, vectors), std::true_type{}), true)) ||
              ...);
    };
    if (!std::apply(use_known, etdrk4::Stages{}))
      use(AnySum::bind(stage_[s], weights, vectors), std::false_type{});
  }

  // Calls `use` with all three.
  template <class Use>
  ACFAST_INLINE void with_estimates(const T* weights, const T* vectors, Use use) const {
    const auto use_as = [&](auto error, auto first, auto second) ACFAST_LAMBDA {
      use(error.bind(estimate_[0], weights, vectors), first.bind(estimate_[1], weights, vectors),
          second.bind(estimate_[2], weights, vectors));
    };
    knows_estimates_ ? use_as(etdrk4::Error{}, etdrk4::FirstDifference{}, etdrk4::SecondDifference{})
                     : use_as(AnySum{}, AnySum{}, AnySum{});
  }

 private:
  Terms<T> stage_[Program::max_stages], estimate_[Program::estimates];
  int known_stage_[Program::max_stages];
  bool knows_estimates_;
};

}  // namespace acfast::cpu
