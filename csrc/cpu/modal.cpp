// The transform to modes, and Runge-Kutta steps on them.
#include "cpu/slabs.h"
#include "step_kernels.h"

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
 public:
  RungeKutta(const Grid& grid, const Program& program, const Vectors<T>& vectors, const Potential& potential)
      : points_(grid.points()),
        scale_(orthonormal<T>(grid)),
        program_(program),
        at_(vectors),
        F_(potential) {}

  // A bundle stays in the cache through all stages.
  template <class Holder>
  void lines(Holder& bundle, Index first, Index count) const {
    const Span all{0, points_};
    for (int s = 0; s < program_.stages; ++s) {
      const Stage& stage = program_.stage[s];
      for (Index m = first; m < first + count; ++m) combine(stage, m, all);
      if (stage.slope < 0) continue;
      bundle.load({result(stage, first), 1, points_, count}, Space::modes);
      react(stage, bundle, {points(stage, first), 1, points_, count});
      bundle.store({at_.vector(stage.slope, first), 1, points_, count}, Space::modes);
      for (Index m = first; m < first + count; ++m) force(s, m, all);
    }
    for (Index m = first; m < first + count && estimates(); ++m) report(m, squares(m, all));
  }

  // One pass over the slabs ends a stage and starts the next.
  void member(Slabs<T>& slabs, Index m) const {
    std::vector<Squares> parts(estimates() ? slabs.count() : 0);
    const Layers<T> between = slabs.spare();
    for (int s = 0; s <= program_.stages; ++s) {
      const int ended = s > 0 ? program_.stage[s - 1].slope : -1;
      const Stage* const next = s < program_.stages ? &program_.stage[s] : nullptr;
      slabs.for_each([&](int thread, Index number, Span span) {
        if (ended >= 0) {
          slabs.transform(thread, between, slabs.packed(at_.vector(ended, m)), span, Space::modes);
          force(s - 1, m, span);
        }
        if (!next && estimates()) parts[number] = squares(m, span);
        if (next) combine(*next, m, span);
        if (next && next->slope >= 0)
          slabs.transform(thread, slabs.packed(result(*next, m)), between, span, Space::points);
      });
      if (next && next->slope >= 0)
        slabs.across(between, Space::modes, Space::modes, [&](Bundle<T>& bundle, Index x, Index count) {
          react(*next, bundle, slabs.packed(points(*next, m)).columns(x, count));
        });
    }
    Squares total;
    for (const Squares& part : parts) total.error += part.error, total.variation += part.variation;
    if (estimates()) report(m, total);
  }

 private:
  bool estimates() const { return program_.error.terms > 0; }
  T* result(const Stage& stage, Index m) const { return at_.vector(stage.result(), m); }
  T* points(const Stage& stage, Index m) const { return at_.vector(std::max(stage.points, 0), m); }

  // Calls `visit(i, lanes, sum)` for the modes i of a span, a pack at a time.
  template <class Visit>
  ACFAST_INLINE void for_each_sum(const Combination& combination, Index m, Span span, Visit visit) const {
    Terms<const T*, T> terms;
    for (; terms.terms < combination.terms; ++terms.terms) {
      const auto [weight, vector, coefficient] = combination.term[terms.terms];
      terms.term[terms.terms] = {weight < 0 ? nullptr : at_.weight(weight, m), at_.vector(vector, m),
                                 T(coefficient)};
    }
    const Index run = at_.folding.folds() ? at_.folding.size[0] : span.size;
    for (Index first = span.begin; first < span.begin + span.size; first += run) {
      const Index alike = at_.folding(first);
      for_each_wide_pack<T>(run, [&](Index i, auto lanes) ACFAST_LAMBDA {
        const auto weight = [=](const T* w) ACFAST_LAMBDA { return w ? lanes.load(w + alike + i) : T(1); };
        const auto vector = [=](const T* v) ACFAST_LAMBDA { return lanes.load(v + first + i); };
        visit(first + i, lanes, terms.template sum<T>(weight, vector));
      });
    }
  }

  ACFAST_NOINLINE void combine(const Stage& stage, Index m, Span span) const {
    T* const out = result(stage, m);
    for_each_sum(stage.change, m, span,
                 [=](Index i, auto lanes, auto sum) ACFAST_LAMBDA { lanes.store(out + i, sum); });
  }

  // From the modes of a stage to those of its slope. Any `points` that it keeps lack the transform's scale.
  template <class Holder>
  ACFAST_NOINLINE void react(const Stage& stage, Holder& bundle, const LineSet<T>& points) const {
    using V = typename Holder::V;
    bundle.transform(Space::points);
    if (stage.points >= 0 && !program_.adjoint) bundle.store(points, Space::points);
    F_.visit([&, scale = scale_](const auto F) {
      if (program_.adjoint)
        bundle.map(points, [=, G = F.times(scale * scale)](V x, V u)
                               ACFAST_LAMBDA { return G.curvature(scale * u) * x; });
      else
        bundle.map([=, G = F.times(scale)](V x) ACFAST_LAMBDA { return G.plus_slope(V(0), scale * x); });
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
    const T* const state = result(program_.stage[program_.stages - 1], m);
    Register<double> errors{}, variations{};
    for_each_sum(program_.error, m, span, [&](Index i, auto lanes, auto sum) ACFAST_LAMBDA {
      add_squares(errors, sum);
      lanes.repeated = i == 0;  // leaves out the mean
      add_squares(variations, lanes.only_new(lanes.load(state + i)));
    });
    return {total(errors), total(variations)};
  }

  void report(Index m, Squares total) const {
    at_.errors[m] = relative_error(total.error, total.variation, *at_.vector(program_.start, m),
                                   *result(program_.stage[program_.stages - 1], m), at_.floor);
  }

  Index points_;
  T scale_;
  const Program& program_;
  Vectors<T> at_;
  Formula<T> F_;
};

}  // namespace

template <class T>
void Kernels<T>::transform(const Launch& launch, Field<const T> u, Field<T> out, bool inverse) {
  const Grid grid = launch.grid.squeezed();
  const Space to = inverse ? Space::points : Space::modes;
  const auto scaled = [to, scale = orthonormal<T>(grid)](auto& bundle, auto...) {
    bundle.transform(to);
    bundle.map([=](auto x) ACFAST_LAMBDA { return scale * x; });
  };
  prefer_huge_pages(out.data, launch.members * grid.points());
  if (grid.ndim == 1)
    return for_each_bundle<T>(launch, grid, sizes(grid, u), [&](auto& bundle, Index m, Index count) {
      bundle.load({u[m], 1, u.stride, count}, other(to));
      scaled(bundle);
      bundle.store({out[m], 1, out.stride, count}, to);
    });
  for_each_member<T>(launch, grid, [&](Slabs<T>& slabs, Index m) {
    slabs.for_each([&](int thread, Index, Span span) {
      slabs.transform(thread, slabs.packed(u[m]), slabs.packed(out[m]), span, to);
    });
    slabs.across(slabs.packed(out[m]), other(to), to, scaled);
  });
}

template <class T>
void StepKernels<T>::runge_kutta(const Launch& launch, const Program& program, const Vectors<T>& vectors,
                                   const Potential& potential) {
  const Grid grid = launch.grid.squeezed();
  prefer_huge_pages(vectors.vector.data, vectors.vector.items * vectors.vector.item_stride);
  const RungeKutta<T> step(grid, program, vectors, potential);
  if (grid.ndim > 1)
    return for_each_member<T>(launch, grid, [&](Slabs<T>& s, Index m) { step.member(s, m); });
  for_each_bundle<T>(launch, grid, sizes<T>(grid, vectors.vector[program.start]),
                     [&](auto& bundle, Index m, Index n) { step.lines(bundle, m, n); });
}

template <class T>
void StepKernels<T>::exponentials(const Launch& launch, Stack<const T> rates, Stack<T> out, double h,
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

template struct Kernels<float>;
template struct Kernels<double>;
template struct StepKernels<float>;
template struct StepKernels<double>;

}  // namespace acfast
