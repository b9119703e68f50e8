// Runge-Kutta steps on the modes of a field, which are its Fourier, cosine or sine coefficients. There the
// linear part of an equation is a factor for each mode, and the nonlinear term N is the transform of F'.
//
// Every scheme of that kind, IMEX or exponential, builds each stage as
//
//     U = Σ weight ⊙ (Σ coefficient · vector),
//
// from the vectors so far: the old state, earlier stages, and N at them. The caller's tableau says which.
// A step's adjoint has the same form, with a multiplication by F'' in the place of F'.
#pragma once

#include "core/grid.h"
#include "core/measures.h"

namespace acfast {

// Terms with the same weight stand together, and a negative weight stands for 1. Weights and vectors are
// named by their number, or by their offset in memory.
template <class Number>
struct Terms {
  static constexpr int max_terms = 12;
  int terms = 0;
  struct {
    Index weight, vector;
    Number coefficient;
  } term[max_terms];

  // `weight` and `vector` give the values for a name.
  template <class T, class Weight, class Vector>
  ACFAST_INLINE auto sum(Weight weight, Vector vector) const {
    decltype(vector(0)) total(0);
    for (int i = 0; i < terms;) {
      const Index shared = term[i].weight;
      auto group = T(term[i].coefficient) * vector(term[i].vector);
      while (++i < terms && term[i].weight == shared)
        group = group + T(term[i].coefficient) * vector(term[i].vector);
      total = shared < 0 ? total + group : total + weight(shared) * group;
    }
    return total;
  }
};

using Combination = Terms<double>;

// These number the vectors that take U, N(U), and the points of U. A negative one is not wanted. In an
// adjoint, N is U times F'' at the points that are there already.
struct Stage {
  int state, nonlinear, points;
  Combination sum;
};

struct Program {
  static constexpr int max_stages = 10, estimates = 3;
  int start;  // the vector that holds the old state; its N follows it, and `start ^ 2` takes the new pair
  bool adjoint;
  int stages = 0;
  Stage stage[max_stages];
  Combination estimate[estimates];  // the local error, and the two `extra` measures

  ACFAST_INLINE const Stage& last() const { return stage[stages - 1]; }
};

// Modes k and n - k of a periodic axis have the same weights. So of the axes across the rows, the weights may
// keep only the first half.
struct Folding {
  Index size[3] = {1, 1, 1}, kept[3] = {1, 1, 1};

  ACFAST_INLINE bool folds() const { return kept[1] < size[1] || kept[2] < size[2]; }
  ACFAST_INLINE Index modes() const { return kept[0] * kept[1] * kept[2]; }

  // The row of the weights that serves a row of modes.
  ACFAST_INLINE Index row(Index y, Index z) const {
    return (z < kept[2] ? z : size[2] - z) * kept[1] + (y < kept[1] ? y : size[1] - y);
  }

  // Where the weights have mode i.
  ACFAST_INLINE Index operator()(Index i) const {
    if (!folds()) return i;
    const Index own = i / size[0], z = own / size[1];
    return i + (row(own - z * size[1], z) - own) * size[0];
  }
};

// Mode k of the constant of unit length along an axis. That is mode 0 alone, except between Dirichlet walls,
// where it is a sum of all sines with an odd number of half waves. `sine(x)` is sin πx.
template <class Sine>
ACFAST_INLINE double constant_mode(const Axis& axis, Index k, Sine sine) {
  if (axis.sign() > 0) return k == 0;
  const Index half_waves = axis.half_waves(k);
  const double n = double(axis.size);
  return half_waves % 2 ? sqrt(k ? 2.0 : 1.0) / (n * sine(double(half_waves) / (2 * n))) : 0;
}

// What the measures follow from. The modes are orthonormal, so their sums of squares are those of the points.
struct ModalTotals {
  double mean = 0, mean_change = 0;  // of the new state and its change, along the constant of unit length
  double variation = 0, estimate[Program::estimates] = {};  // sums of squares
  Extremes<double> state, error;                            // at the points

  ACFAST_INLINE void include(const ModalTotals& part) {
    mean += part.mean, mean_change += part.mean_change, variation += part.variation;
    for (int i = 0; i < Program::estimates; ++i) estimate[i] += part.estimate[i];
    state.include(part.state), error.include(part.error);
  }

  // `witness` is mode 0 of the new N, to which every point contributes.
  ACFAST_INLINE Measures measures(Index points, double witness) const {
    const double share = 1 / sqrt(double(points));
    const auto norm = [=](double squares) { return share * sqrt(squares); };
    return nan_if_failed({norm(estimate[0]),
                          estimate[0] == 0 ? 0 : error.magnitude(),
                          norm(variation),
                          state.range(),
                          share * abs(mean),
                          share * abs(mean_change),
                          {norm(estimate[1]), norm(estimate[2])}},
                         witness);
  }
};

}  // namespace acfast
