// Steps in 1D. The lines go into tiles once, and stay there for all their steps.
//
// A tile's lanes hold either whole lines, or consecutive pieces of one line. Pieces are joined exactly, by
// passing their inflows along, so a single line fills the lanes and the threads at any stiffness.
#include <vector>

#include "cpu/buffer.h"
#include "cpu/stepper.h"
#include "cpu/tile.h"
#include "cpu/transpose.h"

namespace acfast::cpu {

namespace {

constexpr Index max_rows = 1024;

// A group's lines, laid out in tiles.
template <class T, bool Stiff>
class Tiling {
 public:
  using Tile = cpu::Tile<T, Stiff>;
  using V = typename Tile::V;
  using Wide = typename Tile::Wide;
  static constexpr int lanes = Tile::lanes;

  Tiling(bool in_pieces, Team& team) : in_pieces_(in_pieces), team_(team) {}

  static Index rows(const Axis& axis, bool in_pieces) {
    return in_pieces ? divide_up(axis.size, lanes) : axis.size;
  }

  void prepare(const Axis& axis, T* storage, Index members, const Wide& r, double largest_r) {
    axis_ = axis;
    const Index total = rows(axis_, in_pieces_), reach = Tile::reach_for(largest_r, total);
    const Index count = in_pieces_ ? tile_count(total) : 1;
    storage_ = storage, members_ = members;
    tiles_.resize(count);
    for (Index t = 0; t < count; ++t) {
      const Index begin = total * t / count, end = total * (t + 1) / count;
      const int full = in_pieces_ && end == total ? int(axis_.size - (total - 1) * lanes) : lanes;
      tiles_[t].prepare(storage + begin * lanes, end - begin, full, r, reach);
    }
    if (in_pieces_) line_ = {tiles_[0].constants.g[0], fade(tiles_[0].constants.g[0], axis_.size)};
  }

  // Solves `steps` times. Each of the maps takes (step, offset in the storage, values) and acts pointwise:
  // `first` before the first solve, `between` before each later one, and `last` after them all.
  template <class First, class Between, class Last>
  void march(Field<const T> u, Field<T> out, Index steps, First first, Between between, Last last) {
    for_tiles([&](Tile& tile, Index offset) {
      load(tile, u);
      tile.begin([=, rows = tile.rows](Index i)
                     ACFAST_LAMBDA { return first(0, offset + i * lanes, V::load(rows + i * lanes)); });
    });
    join();
    for (Index step = 1; step < steps; ++step) {
      for_tiles([&](Tile& tile, Index offset) {
        tile.turn([=](Index i, V x) ACFAST_LAMBDA { return between(step, offset + i * lanes, x); });
      });
      join();
    }
    if (!out.data) return;
    for_tiles([&](Tile& tile, Index offset) {
      tile.end([=, rows = tile.rows](Index i, V x)
                   ACFAST_LAMBDA { last(steps, offset + i * lanes, x).store(rows + i * lanes); });
      unload(tile, out);
    });
  }

 private:
  // A line that is worth several threads gets an even number of tiles.
  static Index tile_count(Index rows) { return rows < max_rows ? 1 : round_up(divide_up(rows, max_rows), 2); }

  template <class Visit>
  void for_tiles(Visit visit) {
    team_.split(Index(tiles_.size()), [&](int, Index begin, Index end) {
      for (Index t = begin; t < end; ++t) visit(tiles_[t], tiles_[t].rows - storage_);
    });
    team_.progress(rows(axis_, in_pieces_) * lanes);
  }

  // Where each lane of a tile begins in a field.
  template <class U>
  auto lines(const Tile& tile, Field<U> field) const {
    U* const first = field.data + (tile.rows - storage_);
    return [=, this, length = tile.length, full = tile.full](int lane) ACFAST_LAMBDA {
      return in_pieces_ ? first + lane * length - std::max(0, lane - full)
                        : field[std::min<Index>(lane, members_ - 1)];
    };
  }

  void load(Tile& tile, Field<const T> u) const {
    const auto line = lines(tile, u);
    const Index whole = tile.length - (tile.full < lanes);
    gather<T, lanes>(line, whole, rows_at(tile.rows, lanes));
    if (whole < tile.length)
      for (int lane = 0; lane < lanes; ++lane)
        tile.rows[whole * lanes + lane] = lane < tile.full ? line(lane)[whole] : 0;
  }

  void unload(const Tile& tile, Field<T> out) const {
    const auto line = lines(tile, out);
    const Index whole = tile.length - (tile.full < lanes);
    scatter<T, lanes>(line, whole, rows_at(tile.rows, lanes));
    if (whole < tile.length)
      for (int lane = 0; lane < tile.full; ++lane) line(lane)[whole] = tile.rows[whole * lanes + lane];
  }

  // Gives every lane its inflow.
  void join() {
    if (!in_pieces_) return tiles_[0].close(axis_);
    join_pieces(line_, axis_, tiles_[0].start, [&](Side from, auto visit) ACFAST_LAMBDA {
      for (std::size_t t = 0; t < tiles_.size(); ++t) {
        Tile& tile = tiles_[from == low ? t : tiles_.size() - 1 - t];
        const Stretch<Wide>& all = tile.stretch;
        const int step = from == low ? 1 : -1;
        for (int k = 0, i = from == low ? 0 : lanes - 1; k < lanes; ++k, i += step)
          visit({all.pass[i], all.echo[i], all.out[i], all.back[i]}, tile.inflow.out[i], tile.inflow.back[i]);
      }
    });
  }

  Axis axis_;
  bool in_pieces_;
  Team& team_;
  T* storage_ = nullptr;
  Index members_ = 0;
  Length<double> line_{};
  std::vector<Tile> tiles_;
};

template <class T>
class Lines final : public Stepper<T> {
  static constexpr int lanes = tile_lanes<T>;
  static constexpr auto unchanged = [](Index, Index, auto x) ACFAST_LAMBDA { return x; };

 public:
  Lines(const Axis& axis, bool in_pieces, const ImexEuler& step, Team& team)
      : axis_(axis),
        step_(step),
        size_(Tiling<T, false>::rows(axis, in_pieces) * lanes),
        mild_(in_pieces, team),
        stiff_(in_pieces, team) {}

  void advance(Group group, Field<const T> u, Field<T> out, Index steps) override {
    with_tiling(group, axis_, [&](auto& tiling, const auto F) {
      const auto react = [=](Index, Index, auto x) ACFAST_LAMBDA { return F.plus_derivative(x, x); };
      tiling.march(u, out, steps, react, react, unchanged);
    });
  }

  // The steps forward record -dt F''(u); the steps back alternate the resolvent with 1 - dt F''(u).
  bool pull_back(Group group, Field<const T> u, Field<const T> cotangent, Field<T> out,
                 Index steps) override {
    T* const history = history_.reserve(steps * size_);
    const Index size = size_;
    with_tiling(group, axis_, [&](auto& tiling, const auto F) {
      const auto record = [=](Index step, Index offset, auto x) ACFAST_LAMBDA {
        F.second_derivative(x).store(history + step * size + offset);
        return F.plus_derivative(x, x);
      };
      tiling.march(u, {}, steps, record, record, unchanged);
    });
    with_tiling(group, axis_.homogeneous(),
                [&](auto& tiling, auto) { replay(tiling, cotangent, out, steps, history); });
    return true;
  }

 private:
  template <class Tiles>
  void replay(Tiles& tiling, Field<const T> cotangent, Field<T> out, Index steps, const T* history) {
    const auto scale = [=, size = size_](Index step, Index offset, auto x) ACFAST_LAMBDA {
      return x + x * decltype(x)::load(history + (steps - step) * size + offset);
    };
    tiling.march(cotangent, out, steps, unchanged, scale, scale);
  }

  // Calls `use(tiling, -dt F)` with whichever of the two tilings suits the group.
  template <class Use>
  void with_tiling(Group group, const Axis& axis, Use use) {
    Pack<double, lanes> r, dt;
    double largest = 0;
    for (int lane = 0; lane < lanes; ++lane) {
      const Index member = group.first + std::min<Index>(lane, group.count - 1);
      r[lane] = axis_.stiffness(step_.alpha[member]), dt[lane] = -step_.dt[member];
      largest = std::max(largest, r[lane]);
    }
    const auto run = [&]<bool Stiff>(Tiling<T, Stiff>& tiling) {
      using Scalar = typename Tile<T, Stiff>::Scalar;
      tiling.prepare(axis, storage_.reserve(size_), group.count, r, largest);
      with_potential<Scalar>(step_.potential,
                             [&](const auto F) { use(tiling, F.times(dt.template to<Scalar>())); });
    };
    largest > stiff_above ? run(stiff_) : run(mild_);
  }

  Axis axis_;
  ImexEuler step_;
  Index size_;
  Tiling<T, false> mild_;
  Tiling<T, true> stiff_;
  Buffer<T> storage_, history_;
};

template <class T, bool InPieces>
std::unique_ptr<Stepper<T>> make_lines(const Grid& grid, const ImexEuler& step, Team& team) {
  return std::make_unique<Lines<T>>(grid.axis[0], InPieces, step, team);
}

}  // namespace

template <class T>
Strategy<T> line_strategy(const Grid& grid, Index members) {
  constexpr Index lanes = tile_lanes<T>, rows_per_join = 2 * lanes;
  const Index n = grid.points();
  const Index whole_rows = divide_up(members, lanes) * n, piece_rows = members * (n / lanes + rows_per_join);
  if (n > 2 * max_rows || (n >= 2 * lanes && piece_rows < whole_rows)) return {1, make_lines<T, true>};
  return {lanes, make_lines<T, false>};
}

template Strategy<float> line_strategy(const Grid&, Index);
template Strategy<double> line_strategy(const Grid&, Index);

}  // namespace acfast::cpu
