// Runge-Kutta steps on the modes: of lines a bundle at a time, and of other grids slab by slab.
#include <mutex>

#include "cpu/exponentials.h"
#include "cpu/lane_steps.h"
#include "cpu/mean.h"
#include "cpu/reaction.h"
#include "cpu/steps.h"
#include "cpu/sums.h"

namespace acfast {

using namespace cpu;

namespace {

// Of the line in lane k. A bundle that holds only one line spreads it over all its lanes.
template <class T>
Extremes<double> of_line(const Bundle<T>& bundle, const Extremes<typename Bundle<T>::V>& seen, Index k) {
  return bundle.capacity() == 1 ? over_lanes(seen) : over_lanes(seen, k, 1);
}

// Where one member's vectors and weights start.
template <class T>
struct Member {
  Index number;
  T* vectors;
  const T* weights;
};

// The parts of a step that lines and other grids share.
template <class T>
class Parts {
 public:
  const Index points;
  const Program& program;
  const Operands<T>& at;
  Measures* const measures;
  const Mean<T> mean;
  const Reaction<T> reaction;

  explicit Parts(const ModalStep<T>& step)
      : points(step.grid.points()),
        program(step.program),
        at(step.at),
        measures(step.measures),
        mean(step.grid),
        reaction(step.grid, step.potential, program.adjoint),
        sums_(program, at.weight.item_stride, at.vector.item_stride) {}

  Member<T> member(Index m) const { return {m, at.vector(0, m), at.weight(0, m)}; }
  bool measures_stage(int s) const { return measures && s == program.stages - 1; }
  T* vector(int number, const Member<T>& m) const { return m.vectors + number * at.vector.item_stride; }
  T* new_state(const Member<T>& m) const { return vector(program.last().state, m); }

  // Writes a span of stage s, from `out` on.
  ACFAST_NOINLINE void combine(int s, const Member<T>& m, Span span, T* out) const {
    const auto write = [&](const auto sum, auto is_known) ACFAST_LAMBDA {
      // More lanes share the cost of reading a term.
      for_each_mode<is_known ? 2 : 4>(
          span, [=](auto lanes, Index i, Index w) ACFAST_LAMBDA { lanes.store(out + i, sum(lanes, i, w)); });
    };
    sums_.with_stage(s, m.weights, m.vectors + span.begin, write);
  }

  // It sees something only if it `watches`, or the stage is measured.
  Seen<typename Bundle<T>::V> react(int s, bool watches, Bundle<T>& bundle,
                                    const LineSet<T>& recorded) const {
    return watches || measures_stage(s)
               ? reaction.template evaluate<true>(program.stage[s], bundle, recorded)
               : reaction.template evaluate<false>(program.stage[s], bundle, recorded);
  }

  void force(int s, const Member<T>& m, Span span) const {
    if (!at.forcing.data) return;
    T* const nonlinear = vector(program.stage[s].nonlinear, m) + span.begin;
    const T* const forcing = at.forcing(s, m.number) + span.begin;
    for (Index i = 0; i < span.size; ++i) nonlinear[i] += forcing[i];
  }

  // Adds a span's squares of the estimates, and writes its error from `error` on.
  ACFAST_NOINLINE void estimate(const Member<T>& m, Span span, T* error, ModalTotals& totals) const {
    Register<double> squares[Program::estimates] = {};
    const auto add_up = [&](const auto own, const auto first, const auto second) ACFAST_LAMBDA {
      for_each_mode<2>(span, [&](auto lanes, Index i, Index w) ACFAST_LAMBDA {
        const auto x = own(lanes, i, w);
        add_squares(squares[0], x), add_squares(squares[1], first(lanes, i, w)),
            add_squares(squares[2], second(lanes, i, w));
        lanes.store(error + i, x);
      });
    };
    sums_.with_estimates(m.weights, m.vectors + span.begin, add_up);
    ACFAST_UNROLL
    for (int e = 0; e < Program::estimates; ++e) totals.estimate[e] += total(squares[e]);
  }

  void project(const Member<T>& m, Span span, ModalTotals& totals) const {
    mean.project(vector(program.start, m), new_state(m), span, totals);
  }

  void report(const Member<T>& m, const ModalTotals& totals) const {
    const int nonlinear = program.last().nonlinear;
    measures[m.number] = totals.measures(points, nonlinear < 0 ? 0 : *vector(nonlinear, m));
  }

 private:
  // Calls `visit(lanes, offset in the span, offset in the weights)`, for so many `Registers` where they fit.
  template <int Registers, class Visit>
  ACFAST_INLINE void for_each_mode(Span span, Visit visit) const {
    constexpr int W = width<T>, N = Registers * W;
    const Folding& folding = at.folding;
    const Index run = folding.folds() ? folding.size[0] : span.size, row = span.begin / run,
                ny = folding.size[1];
    for (Index first = 0, y = row % ny, z = row / ny; first < span.size; first += run) {
      const Index end = first + run, shift = (folding.folds() ? folding.row(y, z) * run : span.begin) - first;
      if (++y == ny) y = 0, ++z;
      Index i = first;
      for (; i + N <= end; i += N) visit(Lanes<T, N>{}, i, i + shift);
      for (; i < end; i += W) visit(Lanes<T>{int(std::min<Index>(W, end - i))}, i, i + shift);
    }
  }

  Sums<T> sums_;
};

// Takes the lines of one bundle through all stages, while they are in the cache.
//
// Line k shares a complex FFT, and so its round-off, with line k + `half`. Once a transform has paired two
// that are not finite and alike in size, it is done again, and so are all later ones, for each half alone.
template <class T>
class BundleStep {
  using V = typename Bundle<T>::V;
  static constexpr Index half = width<T>;

 public:
  // `scratch` has room for the lines, `apart` from each other.
  BundleStep(const Parts<T>& parts, Bundle<T>& bundle, std::span<const Member<T>> members, T* scratch,
             Index apart)
      : parts_(parts),
        bundle_(bundle),
        members_(members),
        count_(Index(members.size())),
        all_{0, parts.points},
        scratch_(scratch),
        apart_(apart),
        consecutive_(members.back().number - members.front().number == count_ - 1),
        paired_(count_ > half) {}

  void run() {
    for (int s = 0; s < parts_.program.stages; ++s) stage(s);
    if (parts_.measures) measure();
  }

 private:
  void stage(int s) {
    const Stage& stage = parts_.program.stage[s];
    for (Index k = 0; k < count_; ++k)
      parts_.combine(s, members_[k], all_,
                     stage.state < 0 ? line(k) : parts_.vector(stage.state, members_[k]));
    if (stage.nonlinear < 0) return;
    const LineSet<T> modes = stage.state < 0 ? in_scratch() : gather(stage.state),
                     recorded = in_place(std::max(stage.points, 0)),
                     out = consecutive_ ? in_place(stage.nonlinear) : in_scratch();
    in_pairs_or_halves([&](Index first, Index count) {
      bundle_.load(some(modes, first, count), Space::modes);
      const Seen<V> seen = parts_.react(s, paired_, bundle_, some(recorded, first, count));
      if (paired_ && !in_all_pairs([&](int a, int b) { return seen.can_bear(a, b); })) return false;
      bundle_.store(some(out, first, count), Space::modes);
      if (parts_.measures_stage(s)) note(&ModalTotals::state, seen.state, first, count);
      return true;
    });
    for (Index k = 0; k < count_; ++k) {
      if (!consecutive_) std::copy_n(line(k), all_.size, parts_.vector(stage.nonlinear, members_[k]));
      parts_.force(s, members_[k], all_);
    }
  }

  void measure() {
    for (Index k = 0; k < count_; ++k) {
      ModalTotals& totals = totals_[k];
      parts_.project(members_[k], all_, totals);
      totals.variation = parts_.mean.variation(parts_.new_state(members_[k]), totals.mean, all_);
      parts_.estimate(members_[k], all_, line(k), totals);
    }
    const auto squares = [&](Index k) { return totals_[k].variation + totals_[k].mean * totals_[k].mean; };
    paired_ = paired_ && in_all_pairs([&](int a, int b) {
                return can_bear(sqrt(squares(a)), sqrt(squares(b) + totals_[b].estimate[0]));
              });
    find_extremes(in_scratch(), &ModalTotals::error);
    const Stage& last = parts_.program.last();
    if (last.nonlinear < 0) find_extremes(gather(last.state), &ModalTotals::state);
    for (Index k = 0; k < count_; ++k) parts_.report(members_[k], totals_[k]);
  }

  void find_extremes(const LineSet<T>& modes, Extremes<double> ModalTotals::* where) {
    in_pairs_or_halves([&](Index first, Index count) {
      bundle_.load(some(modes, first, count), Space::modes);
      note(where, parts_.reaction.extremes(bundle_), first, count);
      return true;
    });
  }

  void note(Extremes<double> ModalTotals::* where, const Extremes<V>& seen, Index first, Index count) {
    for (Index k = 0; k < count; ++k) totals_[first + k].*where = of_line(bundle_, seen, k);
  }

  // `transform(first line, count)` returns false if the lines should not have been paired.
  template <class Transform>
  void in_pairs_or_halves(Transform transform) {
    if (paired_ && transform(0, count_)) return;
    paired_ = false;
    for (Index first = 0; first < count_; first += half) transform(first, std::min(half, count_ - first));
  }

  // Lanes beyond the last line repeat it.
  template <class Test>
  bool in_all_pairs(Test test) const {
    bool all = true;
    for (int a = 0; a < half; ++a) {
      const int b = int(std::min(a + half, count_ - 1));
      all = all && test(a, b) && test(b, a);
    }
    return all;
  }

  T* line(Index k) const { return scratch_ + k * apart_; }
  LineSet<T> in_scratch() const { return {scratch_, 1, apart_, count_}; }
  LineSet<T> in_place(int vector) const { return {parts_.vector(vector, members_[0]), 1, all_.size, count_}; }

  // Members that rest leave gaps, which a bundle cannot load across.
  LineSet<T> gather(int vector) const {
    if (consecutive_) return in_place(vector);
    for (Index k = 0; k < count_; ++k) std::copy_n(parts_.vector(vector, members_[k]), all_.size, line(k));
    return in_scratch();
  }

  static LineSet<T> some(const LineSet<T>& lines, Index first, Index count) {
    return {lines.first + first * lines.apart, 1, lines.apart, count};
  }

  const Parts<T>& parts_;
  Bundle<T>& bundle_;
  std::span<const Member<T>> members_;
  Index count_;
  Span all_;
  T* scratch_;
  Index apart_;
  bool consecutive_, paired_;
  ModalTotals totals_[2 * half];
};

// Takes one member in 2D or 3D through all stages. One pass over its slabs ends a stage and starts the next.
template <class T>
class GridStep {
 public:
  GridStep(const Parts<T>& parts, Slabs<T>& slabs, const Member<T>& member)
      : parts_(parts),
        program_(parts.program),
        slabs_(slabs),
        member_(member),
        between_(slabs.spare()),
        shares_(parts.measures ? slabs.count() : 0) {}

  void run() {
    for (int s = 0; s < program_.stages; ++s) {
      slabs_.for_each([&](int thread, Index number, Span span) {
        if (s > 0) end_stage(s - 1, thread, span);
        start_stage(s, thread, span);
        if (parts_.measures_stage(s)) parts_.project(member_, span, shares_[number]);
      });
      if (program_.stage[s].nonlinear >= 0) react(s);
    }
    add_shares();
    slabs_.for_each([&](int thread, Index number, Span span) {
      end_stage(program_.stages - 1, thread, span);
      if (parts_.measures) estimate(thread, span, shares_[number]);
    });
    if (parts_.measures) report();
  }

 private:
  // Leaves the stage in `between_`, at the points of the inner axes.
  void start_stage(int s, int thread, Span span) {
    const Stage& stage = program_.stage[s];
    if (stage.state < 0)
      into_between(span, [&](Span part, T* out) { parts_.combine(s, member_, part, out); });
    else
      parts_.combine(s, member_, span, parts_.vector(stage.state, member_) + span.begin);
    if (stage.nonlinear >= 0)
      slabs_.transform(thread, stage.state < 0 ? between_ : packed(stage.state), between_, span,
                       Space::points);
  }

  void react(int s) {
    const Layers<T> recorded = packed(std::max(program_.stage[s].points, 0));
    slabs_.across(between_, Space::modes, Space::modes, [&](Bundle<T>& bundle, Index x, Index count) {
      const auto seen = parts_.react(s, false, bundle, recorded.columns(x, count));
      if (parts_.measures_stage(s)) note(totals_.state, bundle, count, seen.state);
    });
  }

  void end_stage(int s, int thread, Span span) {
    if (program_.stage[s].nonlinear < 0) return;
    slabs_.transform(thread, between_, packed(program_.stage[s].nonlinear), span, Space::modes);
    parts_.force(s, member_, span);
  }

  // Leaves the error in `between_`, like a stage.
  void estimate(int thread, Span span, ModalTotals& share) {
    share.variation = parts_.mean.variation(parts_.new_state(member_), totals_.mean, span);
    into_between(span, [&](Span part, T* out) { parts_.estimate(member_, part, out, share); });
    slabs_.transform(thread, between_, between_, span, Space::points);
  }

  void report() {
    add_shares();
    find_extremes(totals_.error);
    if (program_.last().nonlinear < 0) {
      slabs_.for_each([&](int thread, Index, Span span) {
        slabs_.transform(thread, packed(program_.last().state), between_, span, Space::points);
      });
      find_extremes(totals_.state);
    }
    parts_.report(member_, totals_);
  }

  void find_extremes(Extremes<double>& extremes) {
    slabs_.across(between_, Space::modes, std::nullopt, [&](Bundle<T>& bundle, Index, Index count) {
      note(extremes, bundle, count, parts_.reaction.extremes(bundle));
    });
  }

  // Extremes, unlike sums, do not depend on the order in which threads bring them.
  void note(Extremes<double>& extremes, const Bundle<T>& bundle, Index count,
            const Extremes<typename Bundle<T>::V>& seen) {
    const std::lock_guard lock(mutex_);
    for (Index k = 0; k < count; ++k) extremes.include(of_line(bundle, seen, k));
  }

  void add_shares() {
    for (ModalTotals& share : shares_) totals_.include(std::exchange(share, {}));
  }

  Layers<T> packed(int vector) const { return slabs_.packed(parts_.vector(vector, member_)); }

  // Calls `write(part, out)` for each part of a span that is contiguous in `between_`.
  template <class Write>
  void into_between(Span span, Write write) const {
    const Index layer = packed(0).stride, part = between_.stride == layer ? span.size : layer;
    T* out = const_cast<T*>(between_.first) + span.begin / layer * between_.stride;
    for (Index i = 0; i < span.size; i += part, out += between_.stride)
      write(Span{span.begin + i, part}, out);
  }

  const Parts<T>& parts_;
  const Program& program_;
  Slabs<T>& slabs_;
  Member<T> member_;
  Layers<T> between_;
  std::vector<ModalTotals> shares_;  // of each slab
  ModalTotals totals_;
  std::mutex mutex_;
};

}  // namespace

template <class T>
void StepKernels<T>::runge_kutta(const Launch& launch, const Program& program, const Operands<T>& at,
                                 const WeightCache<T>& cache, StepLengths h, const Potential& potential,
                                 Measures* measures) {
  ModalStep<T> step{launch.grid.squeezed(), program, at, cache, h, potential, measures, {}};
  const Grid& grid = step.grid;
  prefer_huge_pages(at.vector.data, at.vector.items * at.vector.item_stride);
  step.members.reserve(launch.members);
  for (Index m = 0; m < launch.members; ++m)
    h[m] == 0 ? rest(at.vector, program.start, m, grid.points(), measures) : step.members.push_back(m);
  const Index count = Index(step.members.size());
  if (count == 0) return;

  if (suits_lanes(step)) return step_in_lanes(launch, step);
  const Launch moving{launch.grid, count, launch.threads, launch.host};

  // Weights for a member's own step are made just before it.
  const WeightMaker<T> maker(cache.rates, at.folding.modes(), launch.grid.axis[0]);
  if (h.stride == 0 && cache.lacks(h, 0)) maker.make_all(launch, h, at.weight), cache.note(h, 0);
  const auto make_weights = [&](Index m, Index share, Index shares) {
    const Index pieces = maker.pieces();
    maker.make(m, h[m], at.weight(0, m), at.weight.item_stride, pieces * share / shares,
               pieces * (share + 1) / shares);
  };
  const Parts<T> parts(step);

  if (grid.ndim > 1)
    return for_each_member<T>(moving, grid, [&](Slabs<T>& slabs, Index i) {
      const Index m = step.members[i];
      if (cache.lacks(h, m)) {
        slabs.for_each([&](int, Index slab, Span) { make_weights(m, slab, slabs.count()); });
        cache.note(h, m);
      }
      GridStep<T>(parts, slabs, parts.member(m)).run();
    });

  const auto any_size = [](Index) { return 1.0; };  // `BundleStep` judges which lines may be paired
  for_each_bundle<T>(moving, grid, any_size, [&](Bundle<T>& bundle, Index first, Index lines) {
    Member<T> members[Bundle<T>::lanes];
    for (Index k = 0; k < lines; ++k) {
      const Index m = step.members[first + k];
      if (cache.lacks(h, m)) make_weights(m, 0, 1), cache.note(h, m);
      members[k] = parts.member(m);
    }
    const Index apart = odd_lines<T>(grid.points());
    Buffer<T> scratch;
    BundleStep<T>(parts, bundle, std::span(members, lines), scratch.reserve(lines * apart), apart).run();
  });
}

template struct StepKernels<float>;
template struct StepKernels<double>;

}  // namespace acfast
