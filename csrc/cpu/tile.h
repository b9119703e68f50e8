// The two recurrences of the resolvent on a tile: rows of lanes, where each lane is a stretch of a line.
//
// A solve is `begin`, then a choice of `inflow` from the `stretch` that this leaves, then `end`. The
// recurrences commute, so one solve's way back is also the next one's way out: `turn` does both in one pass.
// The way out cannot know its inflow yet. It starts from a guess, and the next pass mends the rows in reach.
#pragma once

#include <limits>

#include "core/recurrence.h"
#include "cpu/pack.h"

namespace acfast::cpu {

// Enough registers to hide the latency of a recurrence, and few enough to keep 256 rows in L1.
template <class T>
constexpr int tile_lanes = std::min(4 * width<T>, int(128 / sizeof(T)));

template <class T, bool Stiff>
class Tile {
 public:
  static constexpr int lanes = tile_lanes<T>;
  using Scalar = std::conditional_t<Stiff, double, T>;
  using V = Pack<Scalar, lanes>;
  using Wide = Pack<double, lanes>;

  T* rows;
  Index length;  // in rows
  int full;      // how many lanes have the last row; the others are one shorter
  Side start;    // where the way out last began
  Length<Wide> constants;
  Stretch<Wide> stretch;
  Inflow<Wide> inflow;

  // `r` is each lane's stiffness, and `rows_in_reach` is from `reach_for` the largest.
  void prepare(T* storage, Index row_count, int full_lanes, const Wide& r, Index rows_in_reach) {
    rows = storage, length = row_count, full = full_lanes;
    reach_ = std::min(length, rows_in_reach + (full < lanes));
    filter_.weight = (Stiff ? gain(r) : decay(r)).template to<Scalar>();
    const Wide weight = filter_.weight.template to<double>(), g = Stiff ? weight : 1.0 - weight;
    const Wide faded = fade(g, length - 1);
    constants = {g, select(Wide::first(full), faded + g * (1.0 - faded), faded)};
    stretch.pass = constants.pass(), stretch.echo = constants.echo();
  }

  static Index reach_for(double r, Index limit) {
    return reach(r, std::numeric_limits<T>::epsilon() / 8, limit);
  }

  // The way out, for the right-hand side `read(row)`.
  template <class Read>
  ACFAST_INLINE void begin(Read read) {
    start = low;
    T* const data = rows;
    V y = guess(read(0));
    for_rows(low, length, [&](Index i, auto filter) ACFAST_LAMBDA {
      y = filter(y, read(i));
      y.store(data + i * lanes);
    });
    summarise(y);
  }

  // The way back, and with it the way out for the next right-hand side, `map(row, solution)`.
  template <class Map>
  ACFAST_INLINE void turn(Map map) {
    mend();
    start = opposite(start);
    T* const data = rows;
    V z = inflow.back.template to<Scalar>(), y = guess(z);
    for_rows(start, length, [&](Index i, auto filter) ACFAST_LAMBDA {
      z = filter(z, V::load(data + i * lanes));
      y = filter(y, map(i, z));
      y.store(data + i * lanes);
    });
    summarise(y);
  }

  // The way back, which hands each row of the solution to `write(row, solution)`.
  template <class Write>
  ACFAST_INLINE void end(Write write) {
    mend();
    const T* const data = rows;
    V z = inflow.back.template to<Scalar>();
    for_rows(opposite(start), length, [&](Index i, auto filter) ACFAST_LAMBDA {
      z = filter(z, V::load(data + i * lanes));
      write(i, z);
    });
  }

  // Chooses the inflow for lanes that are whole lines along `axis`.
  ACFAST_INLINE void close(const Axis& axis) { inflow = constants.close(stretch, axis, start); }

 private:
  // A nearby value leaves a constant field nothing to mend. A stiff solution may be far smaller than
  // its right-hand side, and is more precise from zero.
  ACFAST_INLINE V guess(V nearby) { return guess_ = Stiff ? V(0) : nearby; }

  // Calls `visit(row, filter)` on `count` rows, going away from the side `from`, after skipping `skip`.
  template <class Visit>
  ACFAST_INLINE void for_rows(Side from, Index count, Visit visit, Index skip = 0) const {
    const Filter<V, Stiff> filter = filter_;
    const Index step = from == low ? 1 : -1, last = length - 1;
    Index i = from == low ? skip : last - skip;
    const bool ragged_first = full < lanes && i == last;
    const bool ragged_last = full < lanes && !ragged_first && i + (count - 1) * step == last;
    const auto ragged = [filter, present = V::first(full)](V previous, V x)
                            ACFAST_LAMBDA { return select(present, filter(previous, x), previous); };
    if (ragged_first) visit(i, ragged), i += step;
    for (const Index stop = i + (count - ragged_first - ragged_last) * step; i != stop; i += step)
      visit(i, filter);
    if (ragged_last) visit(i, ragged);
  }

  // What would flow out at both ends, had the way out started from zero instead of the guess.
  void summarise(V y) {
    V z = guess_;
    for_rows(
        opposite(start), reach_,
        [&](Index i, auto filter) ACFAST_LAMBDA { z = filter(z, V::load(rows + i * lanes)); },
        length - reach_);
    stretch =
        stretch.with_outflow(y.template to<double>(), z.template to<double>(), guess_.template to<double>());
  }

  void mend() {
    T* const data = rows;
    V error = (inflow.out - guess_.template to<double>()).template to<Scalar>();
    for_rows(start, reach_, [&](Index i, auto filter) ACFAST_LAMBDA {
      error = filter(error, V(0));
      (V::load(data + i * lanes) + error).store(data + i * lanes);
    });
  }

  Filter<V, Stiff> filter_;
  V guess_;
  Index reach_;
};

}  // namespace acfast::cpu
