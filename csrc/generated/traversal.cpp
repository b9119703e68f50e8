#include "generated/traversal.h"

#include <algorithm>
#include <cstring>

#include "cpu/buffer.h"
#include "cpu/team.h"

namespace acfast::generated {
namespace {

// What one member's sweeps work on.
struct Member {
  const Layout& layout;
  const Array* arrays;
  Index number;
  double* numbers;
};

template <class Word>
void fill_ghosts_as(const Layout& layout, Word* slice) {
  const Index n = layout.columns, stride = layout.row_stride;
  for (Word* row = slice; row < slice + layout.rows * stride; row += stride)
    row[-1] = row[n - 1], row[n] = row[0];
  if (!layout.has_ghost_rows) return;
  std::memcpy(slice - stride - 1, slice + (layout.rows - 1) * stride - 1, (n + 2) * sizeof(Word));
  std::memcpy(slice + layout.rows * stride - 1, slice - 1, (n + 2) * sizeof(Word));
}

// One sweep on its way through a range of slices, which may reach beyond either end of the grid.
class Cursor {
 public:
  // `totals` has room for the reductions of each slice.
  void start(const Member& member, const SweepCall& call, Index begin, Index end, double* totals) {
    layout_ = &member.layout, sweep_ = call.sweep, begin_ = begin, end_ = end, totals_ = totals;
    next_ = end;
    if (begin >= end) return;
    prepare(member, call);
    if (sweep_->passes.empty()) return;
    locate(member, call);
    next_ = begin - 2 * sweep_->passes.front().halo;
  }

  // Until the last pass has covered the slice `target`.
  void advance(Index target) {
    for (; target >= begin_ && next_ <= target && next_ < end_; ++next_) {
      const Place* places = places_.data();
      for (const Pass& pass : sweep_->passes) {
        if (next_ + pass.halo >= begin_ - pass.halo) run(pass, places, next_ + pass.halo);
        places += pass.accesses.size();
      }
      for (std::size_t r = 0; r < newest_.size(); ++r)
        newest_[r] = newest_[r] + 1 == sweep_->rings[r].slices ? 0 : newest_[r] + 1;
    }
  }

 private:
  struct Place {
    std::byte* first;
    Index stride;
    int ring, shift;  // the slice offset in an array, for which `ring` is -1; or the age in a ring
  };

  void prepare(const Member& member, const SweepCall& call) {
    numbers_.clear();
    for (const int slot : sweep_->slots)
      numbers_.push_back(slot < 0 ? call.constants[~slot] : member.numbers[slot]);
    uniforms_.resize(sweep_->uniforms);
    sweep_->prepare(numbers_.data(), uniforms_.data(), member.numbers);
  }

  void locate(const Member& member, const SweepCall& call) {
    const Index row = layout_->row_stride * layout_->element_bytes;
    const Index slice = cpu::odd_lines<std::byte>(layout_->slice_stride * layout_->element_bytes);
    Index size = 64 + row * layout_->has_ghost_rows;
    starts_.clear(), places_.clear(), newest_.assign(sweep_->rings.size(), 0);
    for (const Ring& ring : sweep_->rings) starts_.push_back(size), size += ring.slices * slice;
    std::byte* const memory = rings_.reserve(size + 64);
    for (const Pass& pass : sweep_->passes)
      for (const Access& access : pass.accesses) {
        if (access.is_ring) {
          const int age = sweep_->rings[access.source].halo - pass.halo - access.slice_offset;
          places_.push_back({memory + starts_[access.source], slice, access.source, age});
        } else {
          const Array& array = member.arrays[call.arrays[access.source]];
          const Index address =
              array.address + member.number * array.member_stride + access.component * array.component_stride;
          places_.push_back(
              {reinterpret_cast<std::byte*>(address), array.slice_stride, -1, access.slice_offset});
        }
        places_.back().first += access.row_offset * row;
      }
    pointers_.resize(places_.size());
  }

  Index inside(Index slice) const {
    const Index n = layout_->slices;
    return 0 <= slice && slice < n ? slice : (slice % n + n) % n;
  }

  void run(const Pass& pass, const Place* places, Index slice) {
    const Index around[] = {inside(slice - 1), inside(slice), inside(slice + 1)};
    const std::size_t count = pass.accesses.size();
    for (std::size_t i = 0; i < count; ++i) {
      const Place& place = places[i];
      Index index = place.ring < 0 ? around[place.shift + 1] : newest_[place.ring] - place.shift;
      if (index < 0) index += sweep_->rings[place.ring].slices;
      pointers_[i] = place.first + index * place.stride;
    }
    pass.kernel(pointers_.data(), uniforms_.data(), layout_->length,
                totals_ + around[1] * sweep_->reductions.size());
    for (std::size_t i = count; i-- > 0 && pass.accesses[i].is_written;)
      if (pass.accesses[i].wraps) fill_ghosts(*layout_, pointers_[i]);
  }

  const Layout* layout_;
  const Sweep* sweep_;
  Index begin_, end_, next_;
  double* totals_;
  std::vector<double> numbers_, uniforms_;
  std::vector<Index> starts_;
  std::vector<int> newest_;
  std::vector<Place> places_;
  std::vector<std::byte*> pointers_;
  cpu::Buffer<std::byte> rings_;
};

// Sweeps that follow each other through the slices, each `lag` behind the one before, while those are in the
// cache. Each thread first covers its share of the slices, with every sweep a `lag` further from both ends.
// The wedges that this leaves around each border come second (Frigo and Strumpen's trapezoids, 2005).
class Wave {
 public:
  // It takes as many of the `calls` as it can.
  Wave(const Member& member, std::span<const SweepCall> calls, Index shares, std::vector<double>& totals)
      : member_(member), shares_(shares), lag_(calls[0].sweep->reach) {
    const Index slices = member.layout.slices;
    std::size_t count = 1, size = calls[0].sweep->reductions.size();
    const std::size_t most =
        calls[0].sweep->passes.empty() ? 1 : std::min<std::size_t>(calls.size(), member.layout.depth);
    for (; count < most && !calls[count].sweep->waits; ++count) {
      const Index lag = std::max<Index>(lag_, calls[count].sweep->reach);
      if (2 * lag * Index(count + 1) > slices / shares) break;
      lag_ = lag, size += calls[count].sweep->reductions.size();
    }
    calls_ = calls.first(count);
    totals.resize(std::max(totals.size(), size * slices));
    totals_ = totals.data();
  }

  std::size_t size() const { return calls_.size(); }

  void run(cpu::Team& team) const {
    if (calls_[0].sweep->passes.empty()) return cover(0, 1, 0);
    const auto border = [&](Index share) { return member_.layout.slices * share / shares_; };
    team.split(shares_, [&](int, Index begin, Index end) {
      for (Index s = begin; s < end; ++s) cover(border(s), border(s + 1), lag_);
    });
    if (size() > 1 && lag_ > 0)
      team.split(shares_, [&](int, Index begin, Index end) {
        for (Index s = begin; s < end; ++s) cover(border(s), border(s), -lag_);
      });
    reduce();
  }

 private:
  void cover(Index begin, Index end, Index narrowing) const {
    thread_local std::vector<Cursor> cursors;
    const Index count = Index(size());
    cursors.resize(std::max(cursors.size(), size()));
    double* totals = totals_;
    for (Index j = 0; j < count; ++j) {
      cursors[j].start(member_, calls_[j], begin + j * narrowing, end - j * narrowing, totals);
      totals += calls_[j].sweep->reductions.size() * member_.layout.slices;
    }
    for (Index front = begin; front < end + (count - 1) * (lag_ - narrowing); ++front)
      for (Index j = 0; j < count; ++j) cursors[j].advance(front - j * lag_);
  }

  void reduce() const {
    const Layout& layout = member_.layout;
    const double* totals = totals_;
    for (const SweepCall& call : calls_) {
      const std::size_t count = call.sweep->reductions.size();
      for (std::size_t r = 0; r < count; ++r) {
        const auto [kind, slot] = call.sweep->reductions[r];
        double value = totals[r];
        for (Index s = 1; s < layout.slices; ++s) {
          const double part = totals[s * count + r];
          value = kind == Reduction::Kind::largest ? std::max(value, part) : value + part;
        }
        if (kind == Reduction::Kind::mean) value /= double(layout.slices * layout.rows * layout.columns);
        member_.numbers[slot] = kind == Reduction::Kind::total ? member_.numbers[slot] + value : value;
      }
      totals += count * layout.slices;
    }
  }

  const Member& member_;
  std::span<const SweepCall> calls_;
  Index shares_, lag_;
  double* totals_;
};

}  // namespace

void fill_ghosts(const Layout& layout, std::byte* slice) {
  if (layout.element_bytes == sizeof(float)) return fill_ghosts_as(layout, reinterpret_cast<float*>(slice));
  fill_ghosts_as(layout, reinterpret_cast<double*>(slice));
}

void run(const Launch& launch, const Layout& layout, std::span<const Plan* const> plans, const Array* arrays,
         Field<double> numbers) {
  constexpr double light = 8;  // the operations of what `Team` counts as a point
  const double points = double(layout.slices * layout.length);
  std::vector<Index> moving;
  double work = 0, calls = 0;
  for (Index m = 0; m < Index(plans.size()); ++m) {
    if (!plans[m]) continue;
    moving.push_back(m), calls += double(plans[m]->size());
    for (const SweepCall& call : *plans[m]) work += points * call.sweep->cost / light;
  }
  if (calls == 0) return;
  cpu::Watch watch(launch);
  cpu::Team everyone(watch, launch.threads, work);
  const double between_meetings = layout.slices > 1 ? work / calls : 0;
  everyone.share(Index(moving.size()), between_meetings, [&](cpu::Team& team, Index begin, Index end) {
    std::vector<double> totals;
    for (const Index m : std::span(moving).subspan(begin, end - begin)) {
      const Member member{layout, arrays, m, numbers[m]};
      for (std::span<const SweepCall> rest = *plans[m]; !rest.empty();) {
        const Wave wave(member, rest, std::min<Index>(team.size(), layout.slices), totals);
        wave.run(team);
        rest = rest.subspan(wave.size());
        team.progress(Index(points));
      }
    }
  });
}

}  // namespace acfast::generated
