// Runge-Kutta steps on the modes of a field, where the linear part of an equation is a factor for each mode.
//
// Every scheme of that kind, IMEX or exponential, builds each stage as
//
//     U = Σ weight ⊙ (Σ coefficient · vector),
//
// from the vectors so far: the old state, earlier stages, and the modes of F' at them. The caller's tables
// say which. A step's adjoint has the same form, with a multiplication by F'' in the place of F'.
#pragma once

#include "core/number.h"

namespace acfast {

// Terms with the same weight stand together. They name arrays by a `Name`: a number, or an address.
template <class Name, class Number>
struct Terms {
  static constexpr int max_terms = 12;
  int terms = 0;
  struct {
    Name weight, vector;
    Number coefficient;
  } term[max_terms];

  template <class T, class Weight, class Vector>
  ACFAST_INLINE auto sum(Weight weight, Vector vector) const {
    decltype(vector(Name{})) total(0);
    for (int i = 0; i < terms;) {
      const Name shared = term[i].weight;
      auto group = T(term[i].coefficient) * vector(term[i].vector);
      while (++i < terms && term[i].weight == shared)
        group = group + T(term[i].coefficient) * vector(term[i].vector);
      total = total + weight(shared) * group;
    }
    return total;
  }
};

// A negative weight stands for 1.
using Combination = Terms<int, double>;

// These number the vectors that take U, the modes of F'(U), and the points of U. A negative one is not
// wanted. In an adjoint, the slope is U times F'' at the points that are there already.
struct Stage {
  int state, slope, points;
  Combination change;

  // A stage that is not kept passes through the place of its slope.
  ACFAST_INLINE int result() const { return state >= 0 ? state : slope; }
};

struct Program {
  static constexpr int max_stages = 10;
  int start = 0;  // the vector that holds the old state
  bool adjoint = false;
  int stages = 0;
  Stage stage[max_stages];
  Combination error;  // of the last stage, if it has terms
};

// Modes k and n - k of a periodic axis have the same weights. So of the axes across the rows, the weights may
// keep only the first half.
struct Folding {
  Index size[3] = {1, 1, 1}, kept[3] = {1, 1, 1};

  ACFAST_INLINE bool folds() const { return kept[1] < size[1] || kept[2] < size[2]; }

  // Where the weights have mode i.
  ACFAST_INLINE Index operator()(Index i) const {
    if (!folds()) return i;
    const Index row = i / size[0], z = row / size[1], y = row - z * size[1];
    const Index plane = z < kept[2] ? z : size[2] - z, line = y < kept[1] ? y : size[1] - y;
    return i + (plane * kept[1] + line - row) * size[0];
  }
};

// The error relative to what is particular to a member: its variation, and the change of its mean, which is
// mode 0. `error` and `variation` are sums of squares. The share `floor` of the mean allows for round-off.
ACFAST_INLINE double relative_error(double error, double variation, double old_mean, double mean,
                                    double floor) {
  const double change = mean - old_mean, least = floor * mean;
  return sqrt(error / (variation + change * change + least * least + 1e-300));
}

// φ₁(z) = (eᶻ - 1) / z, φ₂(z) = (φ₁ - 1) / z and φ₃(z) = (φ₂ - ½) / z, for z ≤ 0. They start from a series
// near zero, and then z is doubled. No term is negative, so nothing cancels.
template <class T, class V>
struct Phi {
  static constexpr double largest_start = 1;
  V z, first, second, third;

  ACFAST_INLINE explicit Phi(V small) : z(small), third(series<3>(small, 1.0 / 6)) {
    second = T(0.5) + z * third, first = T(1) + z * second;
  }

  // 1 / k! + z / (k + 1)! + ..., to round-off.
  template <int K>
  ACFAST_INLINE static V series(const V& z, double coefficient) {
    if constexpr (K == (sizeof(T) == sizeof(float) ? 11 : 19))
      return V(T(coefficient));
    else
      return T(coefficient) + z * series<K + 1>(z, coefficient / (K + 1));
  }

  ACFAST_INLINE void double_z() {
    const V both = T(2) + z * first;  // eᶻ + 1
    third = T(0.125) * (both * third + (T(0.5) * first + second));
    second = T(0.25) * (both * second + first);
    first = T(0.5) * (both * first);
    z = z + z;
  }
};

// The weights of an exponential scheme, for a mode with u_t = -rate (κ k² u + F'), and z = -h rate κ k²:
// eᶻ - 1 and -h rate φₖ, up to φ₂ at z / 2, and then up to φ₃ at z.
struct Exponentials {
  static constexpr int count = 7;
  int doublings = 1;
  double shrink = 0.5;

  explicit Exponentials(double largest_z) {
    while (largest_z * shrink > Phi<double, double>::largest_start) ++doublings, shrink /= 2;
  }

  // `step` is -h rate, and `stiffness` is κ k².
  template <class T, class V, class Put>
  ACFAST_INLINE void evaluate(V step, V stiffness, Put put) const {
    Phi<T, V> phi(T(shrink) * step * stiffness);
    for (int i = 1; i < doublings; ++i) phi.double_z();
    put(0, phi.z * phi.first), put(1, step * phi.first), put(2, step * phi.second);
    phi.double_z();
    put(3, phi.z * phi.first), put(4, step * phi.first), put(5, step * phi.second), put(6, step * phi.third);
  }
};

}  // namespace acfast
