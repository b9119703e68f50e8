// A diagonally dominant tridiagonal system, cut into parts that are solved side by side.
//
// Each part expresses its unknowns by its own last one and that of the part before. Those last unknowns obey
// a small cyclic system, which cyclic reduction can solve in parallel too.
#pragma once

#include "core/tridiagonal.h"

namespace acfast {

// At most zero in every row of a diagonally dominant system.
template <class T>
ACFAST_INLINE T off_diagonal_excess(const MatrixRow<T>& e) {
  return abs(e.lower) + abs(e.upper) - abs(e.diagonal);
}

// x[i] + next x[i+1] + before L = rhs, where L is the last unknown of the part before.
template <class T>
struct Eliminated {
  T before = -1, next = 0, rhs = 0;  // at first the statement L - L = 0

  // The same for the following row.
  ACFAST_INLINE Eliminated then(const MatrixRow<T>& e) const {
    const T inverse = 1 / (e.diagonal - e.lower * next);
    return {-e.lower * before * inverse, e.upper * inverse, (e.rhs - e.lower * rhs) * inverse};
  }

  ACFAST_INLINE T solve(T L, T following) const { return rhs - before * L - next * following; }
};

// x[i] = constant + before L + last R, where R is the part's own last unknown.
template <class T>
struct Expressed {
  T constant = 0, before = 0, last = 1;  // at first the statement R = R

  // The same for the preceding row.
  ACFAST_INLINE Expressed preceded_by(const Eliminated<T>& row) const {
    return {row.rhs - row.next * constant, -row.before - row.next * before, -row.next * last};
  }
};

// The equation for a part's last unknown, from its last row and the first unknown of the next part.
template <class T>
ACFAST_INLINE MatrixRow<T> coupling(const Eliminated<T>& row, const Expressed<T>& next) {
  return {row.before, 1 + row.next * next.before, row.next * next.last, row.rhs - row.next * next.constant};
}

// `own` without its neighbours' unknowns, and so reaching twice as far.
template <class T>
ACFAST_INLINE MatrixRow<T> reduced(const MatrixRow<T>& below, const MatrixRow<T>& own,
                                   const MatrixRow<T>& above) {
  const T down = -own.lower / below.diagonal, up = -own.upper / above.diagonal;
  return {down * below.lower, own.diagonal + down * below.upper + up * above.lower, up * above.upper,
          own.rhs + down * below.rhs + up * above.rhs};
}

}  // namespace acfast
