// A bundle's vectors and weights are transposed into the lanes once, and stay in the cache for all stages.
// There the modes k and n - k lie together, so that one pass takes N from the FFT's frequencies, sums the
// next stage, and turns that into frequencies again.
#include "cpu/lane_steps.h"

#include "cpu/mean.h"
#include "cpu/reaction.h"
#include "cpu/steps.h"
#include "cpu/sums.h"

namespace acfast::cpu {

namespace {

// Which vectors a program needs from its caller, and which it has to hand back.
struct Traffic {
  std::vector<int> in, out;

  explicit Traffic(const Program& program) {
    const auto has = [](const std::vector<int>& set, int x) { return std::ranges::count(set, x) > 0; };
    const auto read = [&](const Combination& sum) {
      for (const auto& term : std::span(sum.term, sum.terms))
        if (const int x = int(term.vector); !has(in, x) && !has(out, x)) in.push_back(x);
    };
    for (const Stage& stage : std::span(program.stage, program.stages)) {
      read(stage.sum);
      for (const int x : {stage.state, stage.nonlinear})
        if (x >= 0 && !has(out, x)) out.push_back(x);
    }
    std::ranges::for_each(program.estimate, read);
    const Stage& last = program.last();
    std::erase_if(out, [&](int x) { return x >= 4 && x != last.state && x != last.nonlinear; });
  }
};

template <class T>
class LaneStep {
  static constexpr int lanes = Bundle<T>::lanes, half = lanes / 2;
  static constexpr Lanes<T, lanes> all{};
  using V = typename Bundle<T>::V;
  using Wide = Pack<double, lanes>;
  using Point = typename Transform<T>::Point;

 public:
  LaneStep(const ModalStep<T>& step, const AxisPlan<T>& plan)
      : step_(step),
        program_(step.program),
        at_(step.at),
        traffic_(program_),
        reaction_(step.grid, step.potential, program_.adjoint),
        mean_(step.grid),
        bundle_(plan),
        n_(plan.length),
        pairs_(plan.side_by_side->pairs(), n_ / 2 + 1),
        mirrors_(step.grid.axis[0].periodic()),
        size_(odd_lines<T>(2 * lanes * Index(pairs_.size()))),
        weight_size_(odd_lines<T>(weight_rows() * lanes)),
        vectors_(storage_.reserve((at_.vector.items + at_.forcing.items) * size_ +
                                  (at_.weight.items + step.cache.rates.items) * weight_size_)),
        forcing_(vectors_ + at_.vector.items * size_),
        weights_(forcing_ + at_.forcing.items * size_),
        rates_(weights_ + at_.weight.items * weight_size_),
        sums_(program_, weight_size_, size_) {}

  // Lanes k and k + `half` share a complex FFT, and so its round-off. If two members there turn out not to be
  // finite and alike in size, the step is taken again, with each member as its own partner.
  void run(std::span<const Index> members) {
    if (attempt(members)) return;
    attempt(members.first(half));
    attempt(members.subspan(half));
  }

 private:
  // Returns false, and writes no result, if it has paired members that are not alike.
  bool attempt(std::span<const Index> members) {
    const int count = int(members.size());
    for (int k = 0; k < lanes; ++k) member_[k] = members[std::min(k < count ? k : k % half, count - 1)];
    load();
    Seen<V> seen;
    for (int s = 0; s < program_.stages; ++s) {
      sum_stage(s);
      seen = reaction_.template evaluate<true>(program_.stage[s], bundle_, {});
      if (!in_all_pairs([&](int a, int b) { return seen.can_bear(a, b); })) return false;
    }
    const auto squares = sum_estimates();
    const Extremes<V> state = seen.state, error = reaction_.extremes(bundle_);
    const V size = state.magnitude(), with_error = size + error.magnitude();
    if (!in_all_pairs([&](int a, int b) { return can_bear(size[a], with_error[b]); })) return false;
    store();
    for (int k = 0; k < count; ++k) {
      const Index m = member_[k];
      const Stage& last = program_.last();
      ModalTotals totals{.estimate = {squares[0][k], squares[1][k], squares[2][k]},
                         .state = over_lanes(state, k, 1),
                         .error = over_lanes(error, k, 1)};
      mean_.project(at_.vector(program_.start, m), at_.vector(last.state, m), {0, n_}, totals);
      totals.variation = mean_.variation(at_.vector(last.state, m), totals.mean, {0, n_});
      step_.measures[m] = totals.measures(n_, *at_.vector(last.nonlinear, m));
    }
    return true;
  }

  template <class Test>
  bool in_all_pairs(Test test) const {
    for (int a = 0, b = half; a < half; ++a, ++b)
      if (member_[a] != member_[b] && !(test(a, b) && test(b, a))) return false;
    return true;
  }

  // Leaves the stage in the bundle.
  ACFAST_NOINLINE void sum_stage(int s) {
    T* const kept = vector(program_.stage[s].state);
    sums_.with_stage(s, weights_, vectors_, [&](const auto sum, auto) ACFAST_LAMBDA {
      for_each_pair(s, [=](Index i, Index w, bool) ACFAST_LAMBDA {
        const V x = sum(all, i, w);
        if (kept) x.store(kept + i);
        return x;
      });
    });
  }

  // Returns their sums of squares, and leaves the error in the bundle.
  ACFAST_NOINLINE std::array<Wide, Program::estimates> sum_estimates() {
    Wide squares[] = {0, 0, 0};
    const auto add = [&](int e, const V& x) ACFAST_LAMBDA {
      const Wide wide = x.template to<double>();
      squares[e] = squares[e] + wide * wide;
    };
    sums_.with_estimates(
        weights_, vectors_, [&](const auto error, const auto first, const auto second) ACFAST_LAMBDA {
          for_each_pair(program_.stages, [&](Index i, Index w, bool is_repeated) ACFAST_LAMBDA {
            const V x = error(all, i, w);
            if (!is_repeated) add(0, x), add(1, first(all, i, w)), add(2, second(all, i, w));
            return x;
          });
        });
    return {squares[0], squares[1], squares[2]};
  }

  // Takes N of any stage before s from the bundle, and refills that with the modes that
  // `mode(offset in the vectors, offset in the weights, whether it is the same as the one before)` returns.
  template <class Mode>
  ACFAST_INLINE void for_each_pair(int s, Mode mode) {
    T* const nonlinear = s > 0 ? vector(program_.stage[s - 1].nonlinear) : nullptr;
    const T* const forcing =
        s > 0 && at_.forcing.data ? forcing_ + (s - 1) % at_.forcing.items * size_ : nullptr;
    Point* const x = bundle_.frequencies();
    const Index to_partner = mirrors_ ? 0 : lanes;
    Index i = 0, w = 0;
    for (const auto& pair : std::span(pairs_)) {
      Point &first = x[pair.first], &second = x[pair.second];
      if (nonlinear) {
        Point p{first.re, first.im}, q{second.re, second.im};
        pair.to_modes(p, q);
        V a = joined(p), b = joined(q);
        if (forcing) a = a + V::load(forcing + i), b = b + V::load(forcing + i + lanes);
        a.store(nonlinear + i), b.store(nonlinear + i + lanes);
      }
      Point p = halves(mode(i, w, false)), q = halves(mode(i + lanes, w + to_partner, &first == &second));
      pair.to_frequencies(p, q);
      first.re = p.re, first.im = p.im, second.re = q.re, second.im = q.im;
      i += 2 * lanes, w += lanes + to_partner;
    }
  }

  ACFAST_INLINE static V joined(const Point& z) {
    return V::build([&](int p) ACFAST_LAMBDA { return (p ? z.im : z.re).part[0]; });
  }
  ACFAST_INLINE static Point halves(const V& x) {
    Point z;
    z.re.part[0] = x.part[0], z.im.part[0] = x.part[1];
    return z;
  }

  // What all members share is loaded only for the first bundle.
  void load() {
    const auto load_all = [&](const auto& stack, T* to, Index size, bool mirrored) {
      for (int i = 0; i < stack.items && (is_first_ || stack.member_stride > 0); ++i)
        transpose_in(stack[i], to + i * size, mirrored);
    };
    load_all(step_.cache.rates, rates_, weight_size_, mirrors_);
    make_weights();
    load_all(at_.forcing, forcing_, size_, false);
    for (const int i : traffic_.in) transpose_in(at_.vector[i], vector(i), false);
    is_first_ = false;
  }

  ACFAST_NOINLINE void store() const {
    for (const int i : traffic_.out) scatter<T, lanes>(lines(at_.vector[i]), n_, in_pairs(vector(i)));
  }

  // A mode that is its own partner fills both places of its pair. If `mirrored`, each pair has only one.
  template <class U>
  ACFAST_NOINLINE void transpose_in(Field<U> from, T* to, bool mirrored) const {
    if (mirrored) return gather<T, lanes>(lines(from), n_ / 2 + 1, rows_at(to, lanes));
    gather<T, lanes>(lines(from), n_, in_pairs(to));
    V::load(to).store(to + lanes);
    if (n_ % 2 == 0) V::load(to + n_ * lanes).store(to + (n_ + 1) * lanes);
  }

  ACFAST_INLINE auto in_pairs(T* first) const {
    return [first, n = n_](Index k)
               ACFAST_LAMBDA { return first + std::min(2 * k, 2 * (n - k) + 1) * lanes; };
  }

  ACFAST_NOINLINE void make_weights() {
    V minus_h;
    for (int k = 0; k < lanes; ++k) minus_h[k] = T(-step_.h[member_[k]]);
    const Index size = weight_size_;
    T *const weights = weights_, *const rates = rates_;
    for (Index i = 0, end = weight_rows() * lanes; i < end; i += lanes)
      exponential_weights<T>(minus_h * V::load(rates + i), V::load(rates + size + i),
                             [=](int w, const V& x) ACFAST_LAMBDA { x.store(weights + w * size + i); });
  }

  Index weight_rows() const { return Index(pairs_.size()) * (mirrors_ ? 1 : 2); }
  T* vector(int number) const { return number < 0 ? nullptr : vectors_ + number * size_; }

  template <class U>
  auto lines(Field<U> field) const {
    return [field, this](int lane) { return field[member_[lane]]; };
  }

  const ModalStep<T>& step_;
  const Program& program_;
  const Operands<T>& at_;
  const Traffic traffic_;
  const Reaction<T> reaction_;
  const Mean<T> mean_;
  Bundle<T> bundle_;
  const Index n_;
  const std::span<const typename Transform<T>::Pair> pairs_;
  const bool mirrors_;  // whether the modes of a pair share their weights
  const Index size_, weight_size_;
  Buffer<T> storage_;
  T *const vectors_, *const forcing_, *const weights_, *const rates_;
  const Sums<T> sums_;
  Index member_[lanes];
  bool is_first_ = true;
};

}  // namespace

template <class T>
void step_in_lanes(const Launch& launch, const ModalStep<T>& step) {
  const std::span<const Index> members(step.members);
  const Index count = Index(members.size()), lanes = Bundle<T>::lanes;
  const AxisPlan<T> plan(step.grid.axis[0], count, true);
  Watch watch(launch);
  Team team(watch, launch.threads, transform_work * double(step.program.stages * count * plan.length));
  team.split(divide_up(count, lanes), [&](int, Index begin, Index end) {
    LaneStep<T> bundle(step, plan);
    for (Index i = begin * lanes; i < end * lanes; i += lanes)
      bundle.run(members.subspan(i, std::min(lanes, count - i)));
  });
}

template void step_in_lanes(const Launch&, const ModalStep<float>&);
template void step_in_lanes(const Launch&, const ModalStep<double>&);

}  // namespace acfast::cpu
