// The transform to modes, and Runge-Kutta steps on them.
#include "cpu/slabs.h"

namespace acfast {

using namespace cpu;

namespace {

// Four registers at a time share the cost of reading a combination's terms.
template <class T, class Visit>
ACFAST_INLINE void for_each_wide_pack(Index n, Visit visit) {
  constexpr int W = width<T>;
  Index i = 0;
  for (; i + 4 * W <= n; i += 4 * W) visit(i, Lanes<T, 4 * W>{});
  for (; i < n; i += W) visit(i, Lanes<T>{int(std::min<Index>(W, n - i))});
}

// The norm of each member.
template <class T>
auto sizes(const Grid& grid, Field<const T> u) {
  return [u, n = grid.points()](Index m) {
    Register<double> sum{};
    for_each_wide_pack<T>(n,
                          [&](Index i, auto lanes) ACFAST_LAMBDA { add_squares(sum, lanes.load(u[m] + i)); });
    return std::sqrt(total(sum));
  };
}

struct Squares {
  double error = 0, variation = 0;
};

template <class T>
class RungeKutta {
  using V = typename Bundle<T>::V;

 public:
  RungeKutta(const Grid& grid, const Program& program, const Vectors<T>& vectors, const Potential& potential)
      : points_(grid.points()),
        mirrored_(grid.ndim == 3 && grid.axis[2].periodic()),
        scale_(orthonormal<T>(grid)),
        program_(program),
        at_(vectors),
        F_(potential) {}

  // A bundle stays in the cache through all stages.
  void lines(Bundle<T>& bundle, Index first, Index count) const {
    const Span all{0, points_};
    for (int s = 0; s < program_.stages; ++s) {
      const Stage& stage = program_.stage[s];
      for (Index m = first; m < first + count; ++m) combine(stage, m, all);
      if (stage.slope < 0) continue;
      bundle.load({result(stage, first), 1, points_, count}, Space::modes);
      react(bundle);
      bundle.store({at_.vector(stage.slope, first), 1, points_, count}, Space::modes);
      for (Index m = first; m < first + count; ++m) force(s, m, all);
    }
    for (Index m = first; m < first + count && estimates(); ++m) report(m, squares(m, all));
  }

  // One pass over the slabs ends a stage and starts the next.
  void member(Slabs<T>& slabs, Index m) const {
    std::vector<Squares> parts(estimates() ? slabs.count() : 0);
    for (int s = 0; s <= program_.stages; ++s) {
      const int ended = s > 0 ? program_.stage[s - 1].slope : -1;
      const Stage* const next = s < program_.stages ? &program_.stage[s] : nullptr;
      slabs.for_each([&](int thread, Index number, Span span) {
        if (ended >= 0) {
          T* const slope = at_.vector(ended, m) + span.begin;
          slabs.transform(thread, slope, slope, span.size, Space::modes);
          force(s - 1, m, span);
        }
        if (!next && estimates()) parts[number] = squares(m, span);
        if (next) combine(*next, m, span);
        if (next && next->slope >= 0)
          slabs.transform(thread, result(*next, m) + span.begin, at_.vector(next->slope, m) + span.begin,
                          span.size, Space::points);
      });
      if (next && next->slope >= 0)
        slabs.across(at_.vector(next->slope, m), Space::modes, Space::modes,
                     [&](Bundle<T>& bundle) { react(bundle); });
    }
    Squares total;
    for (const Squares& part : parts) total.error += part.error, total.variation += part.variation;
    if (estimates()) report(m, total);
  }

 private:
  bool estimates() const { return program_.error.terms > 0; }
  T* result(const Stage& stage, Index m) const { return at_.vector(stage.result(), m); }

  Terms<const T*, T> located(const Combination& combination, Index m, Span span) const {
    // Planes k and n - k of a periodic axis have the same weights. Reading only one leaves room in the cache.
    const Index alike = mirrored_ ? std::min(span.begin, points_ - span.begin) : span.begin;
    Terms<const T*, T> result;
    for (; result.terms < combination.terms; ++result.terms) {
      const auto [weight, vector, coefficient] = combination.term[result.terms];
      result.term[result.terms] = {at_.weight(weight, m) + alike, at_.vector(vector, m) + span.begin,
                                   T(coefficient)};
    }
    return result;
  }

  template <class L>
  ACFAST_INLINE static auto sum(const Terms<const T*, T>& terms, Index i, L lanes) {
    const auto load = [=](const T* array) ACFAST_LAMBDA { return lanes.load(array + i); };
    return terms.template sum<T>(load, load);
  }

  ACFAST_NOINLINE void combine(const Stage& stage, Index m, Span span) const {
    const T* const u = at_.vector(program_.start, m) + span.begin;
    T* const out = result(stage, m) + span.begin;
    const auto change = located(stage.change, m, span);
    for_each_wide_pack<T>(span.size, [&](Index i, auto lanes) ACFAST_LAMBDA {
      lanes.store(out + i, lanes.load(u + i) + sum(change, i, lanes));
    });
  }

  ACFAST_NOINLINE void react(Bundle<T>& bundle) const {
    bundle.transform(Space::points);
    F_.visit([&](const auto F) {
      bundle.map([scale = scale_, G = F.times(scale_)](V x)
                     ACFAST_LAMBDA { return G.plus_slope(V(0), scale * x); });
    });
    bundle.transform(Space::modes);
  }

  void force(int stage, Index m, Span span) const {
    if (!at_.forcing.data) return;
    T* const slope = at_.vector(program_.stage[stage].slope, m) + span.begin;
    const T* const forcing = at_.forcing(stage, m) + span.begin;
    for (Index i = 0; i < span.size; ++i) slope[i] += forcing[i];
  }

  ACFAST_NOINLINE Squares squares(Index m, Span span) const {
    const T* const state = result(program_.stage[program_.stages - 1], m) + span.begin;
    const auto error = located(program_.error, m, span);
    Register<double> errors{}, variations{};
    for_each_wide_pack<T>(span.size, [&](Index i, auto lanes) ACFAST_LAMBDA {
      add_squares(errors, sum(error, i, lanes));
      lanes.repeated = span.begin + i == 0;  // leaves out the mean
      add_squares(variations, lanes.only_new(lanes.load(state + i)));
    });
    return {total(errors), total(variations)};
  }

  void report(Index m, Squares total) const {
    at_.errors[m] = relative_error(total.error, total.variation, *at_.vector(program_.start, m),
                                   *result(program_.stage[program_.stages - 1], m), at_.floor);
  }

  Index points_;
  bool mirrored_;
  T scale_;
  const Program& program_;
  Vectors<T> at_;
  Formula<T> F_;
};

}  // namespace

template <class T>
void SolverKernels<T>::transform(const Launch& launch, Field<const T> u, Field<T> out, bool inverse) {
  using V = typename Bundle<T>::V;
  const Grid grid = launch.grid.squeezed();
  const Space to = inverse ? Space::points : Space::modes;
  const auto scaled = [to, scale = orthonormal<T>(grid)](Bundle<T>& bundle) {
    bundle.transform(to);
    bundle.map([=](V x) ACFAST_LAMBDA { return scale * x; });
  };
  prefer_huge_pages(out.data, launch.members * grid.points());
  if (grid.ndim == 1)
    return for_each_bundle<T>(launch, grid, sizes(grid, u), [&](Bundle<T>& bundle, Index m, Index count) {
      bundle.load({u[m], 1, u.stride, count}, other(to));
      scaled(bundle);
      bundle.store({out[m], 1, out.stride, count}, to);
    });
  for_each_member<T>(launch, grid, [&](Slabs<T>& slabs, Index m) {
    slabs.for_each([&](int thread, Index, Span span) {
      slabs.transform(thread, u[m] + span.begin, out[m] + span.begin, span.size, to);
    });
    slabs.across(out[m], other(to), to, scaled);
  });
}

template <class T>
void SolverKernels<T>::runge_kutta(const Launch& launch, const Program& program, const Vectors<T>& vectors,
                                   const Potential& potential) {
  const Grid grid = launch.grid.squeezed();
  prefer_huge_pages(vectors.vector.data, vectors.vector.items * vectors.vector.item_stride);
  const RungeKutta<T> step(grid, program, vectors, potential);
  if (grid.ndim > 1)
    return for_each_member<T>(launch, grid, [&](Slabs<T>& s, Index m) { step.member(s, m); });
  for_each_bundle<T>(launch, grid, sizes<T>(grid, vectors.vector[program.start]),
                     [&](Bundle<T>& bundle, Index m, Index n) { step.lines(bundle, m, n); });
}

template <class T>
void SolverKernels<T>::exponentials(const Launch& launch, Stack<const T> rates, Stack<T> out, double h,
                                    Exponentials formula) {
  constexpr Index piece = 1024;
  prefer_huge_pages(out.data, out.items * out.item_stride);
  const Index total = launch.members * launch.grid.points();
  Watch watch(launch);
  Team team(watch, launch.threads, transform_work * double(total));
  team.split(divide_up(total, piece), [=](int, Index begin, Index end) {
    const Index first = begin * piece;
    for_each_wide_pack<T>(std::min(end * piece, total) - first, [&](Index i, auto lanes) ACFAST_LAMBDA {
      const Index at = first + i;
      formula.evaluate<T>(T(-h) * lanes.load(rates(0, 0) + at), lanes.load(rates(1, 0) + at),
                          [&](int w, auto x) ACFAST_LAMBDA { lanes.store(out(w, 0) + at, x); });
    });
  });
}

template struct SolverKernels<float>;
template struct SolverKernels<double>;

}  // namespace acfast
