// One long, diagonally dominant tridiagonal system, with a part of it in each lane.
#pragma once

#include "core/partition.h"
#include "cpu/buffer.h"
#include "cpu/transpose.h"

namespace acfast::cpu {

// Where `gather` and `scatter` find one member of each of `equations`.
template <class T, int N>
ACFAST_INLINE auto rows_of(MatrixRow<Pack<T, N>>* equations, Pack<T, N> MatrixRow<Pack<T, N>>::* member) {
  return rows_at(reinterpret_cast<T*>(&(equations->*member)), 4 * N);
}

// Reads n equations for each lane, from the lines that `lines(array)` gives.
template <class T, int N, class Array, class Lines>
ACFAST_INLINE void gather_equations(const MatrixRow<Array>& in, Lines lines, Index n,
                                    MatrixRow<Pack<T, N>>* equations) {
  using Row = MatrixRow<Pack<T, N>>;
  gather<T, N>(lines(in.lower), n, rows_of(equations, &Row::lower));
  gather<T, N>(lines(in.diagonal), n, rows_of(equations, &Row::diagonal));
  gather<T, N>(lines(in.upper), n, rows_of(equations, &Row::upper));
  gather<T, N>(lines(in.rhs), n, rows_of(equations, &Row::rhs));
}

template <class T>
class Partition {
  using V = Pack<T, 2 * width<T>>;
  static constexpr int parts = V::lanes, batch = 32;  // rows that are transposed at once

 public:
  static constexpr Index least_size = 16 * parts;

  // Writes x and returns true, unless the system may need pivoting.
  bool solve(const MatrixRow<const T*>& in, Index n, bool cyclic, T* x) {
    // The rows that are left over lead the first part, and are taken one by one.
    const Index length = n / parts, lead = n % parts;
    Eliminated<T> leading[parts + 1];
    V excess = 0;  // of the other bands over the diagonal
    for (Index i = 0; i < lead; ++i) {
      const MatrixRow<T> e{cyclic || i > 0 ? in.lower[i] : 0, in.diagonal[i], in.upper[i], in.rhs[i]};
      if (!(off_diagonal_excess(e) <= 0)) return false;
      leading[i + 1] = leading[i].then(e);
    }

    Eliminated<V>*const rows = rows_.reserve(length), last;
    last.before[0] = leading[lead].before, last.next[0] = leading[lead].next, last.rhs[0] = leading[lead].rhs;
    MatrixRow<V> equations[batch];
    for (Index first = 0; first < length; first += batch) {
      const Index count = std::min<Index>(batch, length - first);
      gather_equations(
          in, [=](const T* array) { return rows_at(array + lead + first, length); }, count, equations);
      if (!cyclic && lead + first == 0) equations[0].lower[0] = 0;
      if (!cyclic && first + count == length) equations[count - 1].upper[parts - 1] = 0;
      for (Index i = 0; i < count; ++i) {
        const V own = off_diagonal_excess(equations[i]);
        excess = select(excess < own, own, excess);
        rows[first + i] = last = last.then(equations[i]);
      }
    }

    Expressed<V> firsts;
    for (Index i = length - 2; i >= 0; --i) firsts = firsts.preceded_by(rows[i]);
    V ends, before;
    const auto equation = [&](Index p) {
      const int next = int(p + 1) % parts;
      Expressed<T> first{firsts.constant[next], firsts.before[next], firsts.last[next]};
      for (Index i = lead; next == 0 && i > 0; --i) first = first.preceded_by(leading[i]);
      return coupling(Eliminated<T>{last.before[p], last.next[p], last.rhs[p]}, first);
    };
    typename Tridiagonal<T, true>::Reduced scratch[parts];
    Tridiagonal<T, true>(parts).solve(equation, scratch,
                                      [&](Index p, T end) { ends[p] = before[(p + 1) % parts] = end; });
    for (int p = 0; p < parts; ++p)
      if (excess[p] > 0 || !std::isfinite(ends[p])) return false;

    V value = ends;
    for (Index end = length; end > 0; end -= batch) {
      const Index first = std::max<Index>(0, end - batch);
      for (Index i = end - 1; i >= first; --i)
        equations[i - first].rhs = value = i == length - 1 ? ends : rows[i].solve(before, value);
      scatter<T, parts>(rows_at(x + lead + first, length), end - first,
                        rows_of(equations, &MatrixRow<V>::rhs));
    }
    for (Index i = lead; i > 0; --i) x[i - 1] = leading[i].solve(before[0], x[i]);
    return true;
  }

 private:
  Buffer<Eliminated<V>> rows_;
};

}  // namespace acfast::cpu
