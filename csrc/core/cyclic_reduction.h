// Cyclic reduction of a symmetric ring of nodes, each with B unknowns z:
//
//     Aᵢ zᵢ + Cᵢ₋₁ᵀ (zᵢ - zᵢ₋₁) + Cᵢ (zᵢ - zᵢ₊₁) = fᵢ.
//
// Eliminating every other node leaves a ring of the same form. The row sums A are kept in place of the
// diagonal, as in the algorithm of Grassmann, Taksar and Heyman, so links C of any strength never drown them.
// An open line is a ring whose last link is zero.
#pragma once

#include "core/number.h"

namespace acfast {

template <class V, int Rows, int Columns = Rows>
struct Block {
  static constexpr int entries = Rows * Columns;

  V entry[entries];  // row by row

  template <class Entry>
  ACFAST_INLINE static Block build(Entry make) {
    Block result;
    ACFAST_UNROLL
    for (int e = 0; e < entries; ++e) result.entry[e] = make(e);
    return result;
  }

  ACFAST_INLINE Block operator+(const Block& other) const {
    return build([&](int e) ACFAST_LAMBDA { return entry[e] + other.entry[e]; });
  }

  template <int N>
  ACFAST_INLINE Block<V, Rows, N> operator*(const Block<V, Columns, N>& other) const {
    return Block<V, Rows, N>::build([&](int e) ACFAST_LAMBDA {
      const V* const row = entry + e / N * Columns;
      V sum = row[0] * other.entry[e % N];
      ACFAST_UNROLL
      for (int k = 1; k < Columns; ++k) sum = sum + row[k] * other.entry[k * N + e % N];
      return sum;
    });
  }

  ACFAST_INLINE Block transposed() const {
    static_assert(Rows == Columns);
    return build([&](int e) ACFAST_LAMBDA { return entry[e % Rows * Rows + e / Rows]; });
  }
};

// Of a symmetric block.
template <class V, int B>
ACFAST_INLINE V determinant(const Block<V, B>& a) {
  if constexpr (B == 1)
    return a.entry[0];
  else
    return a.entry[0] * a.entry[3] - a.entry[1] * a.entry[1];
}

template <class V, int B>
ACFAST_INLINE Block<V, B> adjugate(const Block<V, B>& a) {
  if constexpr (B == 1)
    return {V(1)};
  else
    return {a.entry[3], -a.entry[1], -a.entry[1], a.entry[0]};
}

template <int B>
int negative_eigenvalues(const Block<double, B>& a) {
  return determinant(a) < 0 ? 1 : a.entry[0] < 0 ? B : 0;
}

// A node in terms of its neighbours: z = inverse f + belowᵀ z₋ + aboveᵀ z₊. They gain `below` and `above`
// times its f and its A, and the link between them is `below` times its own C.
template <class V, int B>
struct Elimination {
  Block<V, B> row_sum, inverse, below, above;

  // There is no pivoting. Instead a pivot that is nearly singular beside its links, or smaller than `least`,
  // is shifted. That bounds the growth by 1/√ε, and leaves an error that iterative refinement removes.
  ACFAST_INLINE Elimination(const Block<V, B>& A, const Block<V, B>& link_below,
                            const Block<V, B>& link_above, double least)
      : row_sum(A) {
    constexpr double root_epsilon = 0x1p-26;
    Block<V, B> pivot = A + (link_below.transposed() + link_above);
    const V margin = root_epsilon * (abs(link_below.entry[0]) + abs(link_above.entry[0])) + least;
    const V shift =
        select(abs(determinant(pivot)) < abs(margin * adjugate(pivot).entry[0]), 2 * margin, V(0));
    pivot.entry[0] = pivot.entry[0] + shift, row_sum.entry[0] = row_sum.entry[0] + shift;
    const V scale = 1 / determinant(pivot);
    const Block<V, B> cofactors = adjugate(pivot);
    inverse = inverse.build([&](int e) ACFAST_LAMBDA { return scale * cofactors.entry[e]; });
    below = link_below * inverse, above = link_above.transposed() * inverse;
  }
};

}  // namespace acfast
