// General tridiagonal systems, by Gaussian elimination with partial pivoting and no branch on the data.
//
// A cyclic system taken in the order 0, n-1, 1, n-2, ... has no corners, only two bands on each side of
// its diagonal. So one banded elimination serves both kinds, and is as stable for one as for the other.
#pragma once

#include "core/number.h"

namespace acfast {

// lower x[i-1] + diagonal x[i] + upper x[i+1] = rhs
template <class V>
struct MatrixRow {
  V lower, diagonal, upper, rhs;
};

template <class V, bool Cyclic>
class Tridiagonal {
  static constexpr int bands = Cyclic ? 2 : 1, span = 2 * bands + 1;

  struct Row {
    V entry[span + 1];  // from the column being eliminated onwards, then the right-hand side
  };

 public:
  // What elimination keeps of a row: all but its pivot, divided by that pivot.
  struct Reduced {
    V entry[span];
  };

  ACFAST_INLINE explicit Tridiagonal(Index n) : n_(n) {}

  // Reads `equation(i)` and passes x[i] to `put(i, x)`. Returns the smallest pivot's size, zero if singular.
  template <class Read, class Put>
  ACFAST_INLINE V solve(Read equation, Reduced* __restrict reduced, Put put) const {
    Row window[bands + 1];
    ACFAST_UNROLL
    for (int k = 0; k < bands; ++k) window[k] = edge_row(equation, k, 0);

    V smallest(1);
    for (Index column = 0; column < n_; ++column) {
      const Index p = column + bands;
      window[bands] = p < n_ - bands ? inner_row(equation, p) : edge_row(equation, p, column);
      ACFAST_UNROLL
      for (int k = 1; k <= bands; ++k) lift_larger_pivot(window[0], window[k]);
      const V pivot = window[0].entry[0], inverse = V(1) / pivot;
      smallest = select(abs(pivot) < smallest, abs(pivot), smallest);

      Reduced kept;
      ACFAST_UNROLL
      for (int j = 0; j < span; ++j)
        reduced[column].entry[j] = kept.entry[j] = window[0].entry[j + 1] * inverse;
      ACFAST_UNROLL
      for (int k = 1; k <= bands; ++k) window[k - 1] = eliminated(window[k], kept);
    }

    V ahead[span - 1] = {};
    for (Index p = n_ - 1; p >= 0; --p) {
      V x = reduced[p].entry[span - 1];
      ACFAST_UNROLL
      for (int j = span - 2; j >= 0; --j) {
        x = x - reduced[p].entry[j] * ahead[j];
        ahead[j] = j > 0 ? ahead[j - 1] : x;
      }
      put(unknown(p), x);
    }
    return smallest;
  }

 private:
  ACFAST_INLINE Index unknown(Index p) const { return Cyclic ? folded(p, n_) : p; }
  ACFAST_INLINE Index position(Index i) const { return Cyclic ? unfolded(i, n_) : i; }

  template <class Read>
  ACFAST_INLINE Row inner_row(Read equation, Index p) const {
    const MatrixRow<V> e = equation(unknown(p));
    const bool reversed = Cyclic && p % 2;
    Row row = {};
    row.entry[0] = reversed ? e.upper : e.lower;
    row.entry[bands] = e.diagonal;
    row.entry[span - 1] = reversed ? e.lower : e.upper;
    row.entry[span] = e.rhs;
    return row;
  }

  // Row p from `column` on, near an end, where neighbours are missing, wrap around or coincide.
  template <class Read>
  ACFAST_INLINE Row edge_row(Read equation, Index p, Index column) const {
    Row row = {};
    if (p >= n_) return row;
    const Index i = unknown(p);
    const MatrixRow<V> e = equation(i);
    const Index below = i > 0 ? position(i - 1) : Cyclic ? position(n_ - 1) : -1;
    const Index above = i < n_ - 1 ? position(i + 1) : Cyclic ? 0 : -1;
    ACFAST_UNROLL
    for (int j = 0; j < span; ++j) {
      if (column + j == below) row.entry[j] = row.entry[j] + e.lower;
      if (column + j == p) row.entry[j] = row.entry[j] + e.diagonal;
      if (column + j == above) row.entry[j] = row.entry[j] + e.upper;
    }
    row.entry[span] = e.rhs;
    return row;
  }

  ACFAST_INLINE static void lift_larger_pivot(Row& top, Row& other) {
    const auto swap = abs(top.entry[0]) < abs(other.entry[0]);
    ACFAST_UNROLL
    for (int j = 0; j <= span; ++j) {
      const V kept = top.entry[j];
      top.entry[j] = select(swap, other.entry[j], kept);
      other.entry[j] = select(swap, kept, other.entry[j]);
    }
  }

  // `row` less its multiple of the pivot row, moved on by one column.
  ACFAST_INLINE static Row eliminated(const Row& row, const Reduced& pivot) {
    Row next = {};
    ACFAST_UNROLL
    for (int j = 0; j < span; ++j)
      next.entry[j < span - 1 ? j : span] = row.entry[j + 1] - row.entry[0] * pivot.entry[j];
    return next;
  }

  Index n_;
};

}  // namespace acfast
