// Runge-Kutta-Chebyshev steps. A thread takes a member through all its stages, while it is in the cache.
#include <vector>

#include "cpu/buffer.h"
#include "cpu/stars.h"
#include "cpu/steps.h"
#include "cpu/team.h"

namespace acfast::cpu {

// Over one step, atanh u seldom changes by so much that its series will not do.
template <class T, int N>
ACFAST_INLINE Pack<T, N> atanh_near_zero(const Pack<T, N>& x) {
  const Pack<T, N> square = x * x, fourth = square * square;
  constexpr int last = sizeof(T) == sizeof(float) ? 9 : 17;
  Pack<T, N> lower = T(1) / T(last - 2), upper = T(1) / T(last);  // the terms from x³ and from x⁵ on
  ACFAST_UNROLL
  for (int k = last - 4; k >= 5; k -= 4)
    lower = lower * fourth + T(1) / T(k - 2), upper = upper * fourth + T(1) / T(k);
  const Pack<T, N> series = x + (x * square) * (lower + square * upper);
  const auto large = Pack<T, N>(T(1) / 64) < square;
  if (in_any_lane(large)) [[unlikely]]
    return select(large, atanh(x), series);
  return series;
}

}  // namespace acfast::cpu

namespace acfast {

using namespace cpu;

namespace {

// Calls `visit(offset in the member, star, lanes)` for all of `box`. Some points may come twice.
template <int D, class T, class Visit>
ACFAST_INLINE void for_each_offset(const Grid& grid, const T* field, const Box& box, Visit visit) {
  const View<const T> points = view(grid, field);
  for_each_star<D>(grid, field, box, [=](Point p, const auto& star, auto lanes) ACFAST_LAMBDA {
    visit(points[p] - field, star, lanes);
  });
}

// Brings packs of either width into one register of extremes.
template <class T, int N>
ACFAST_INLINE void include(Extremes<Pack<T>>& extremes, const Pack<T, N>& x, Lanes<T, N> lanes) {
  ACFAST_UNROLL
  for (int p = 0; p < x.parts; ++p) {
    Pack<T> part;
    part.part[0] = x.part[p];
    extremes.include(lanes.count < width<T> ? select(part.first(lanes.count), part, T(NAN)) : part);
  }
}

// The steps of one team's members.
template <class T, int D>
class ChebyshevStepper {
 public:
  // The differences of all its members lie in those of the member `first`, which then stay in the cache.
  ChebyshevStepper(const Grid& grid, const GradientFlow& flow, Stack<T> vectors, ChebyshevVectors at,
                   Team& team, Index first)
      : grid_(grid),
        linear_(grid.homogeneous()),
        closed_(without_flux(grid)),
        blocks_(grid),
        F_(flow.potential),
        flow_(flow),
        vectors_(vectors),
        at_(at),
        team_(team),
        first_(first) {}

  ACFAST_NOINLINE void step(Index member, const ChebyshevStep& step, Measures* measures) {
    member_ = member;
    const double mobility = flow_.mobility[member], kappa = flow_.kappa[member];
    F_.visit([&](const auto F) {
      for (int j = 2; j <= step.stages; ++j) {
        const ChebyshevStage stage = step.stage(j, at_);
        const StageAtPoint<T, D> formula(linear_, stage, mobility, kappa);
        if (flow_.conserved) {
          for_each_block([&](const Box& box) { find_p_change(box, F, stage, formula); });
          for_each_block([&](const Box& box) { conserved_stage(box, stage, formula); });
        } else {
          for_each_block([&](const Box& box) { local_stage(box, F, stage, formula); });
        }
      }
      if (flow_.conserved) {
        correct_mass();
        for_each_block([&](const Box& box) { find_new_p(box, F, 1, kappa, at_.new_p()); });
        for_each_block([&](const Box& box) { find_conserved_rate(box, mobility); });
      } else {
        for_each_block([&](const Box& box) { find_new_p(box, F, -mobility, kappa, at_.new_rate()); });
      }
    });
    if (!measures) return;
    const PointTotals totals =
        add_up([&](Index begin, Index size) { return measure(begin, size, T(step.h)); });
    measures[member] = totals.measures(grid_.points(), *vector(at_.new_state()));
  }

 private:
  T* vector(int number) const { return vectors_(number, number < at_.first_scratch ? member_ : first_); }

  // The visitor's type is erased, so that the walk over the blocks is compiled only once.
  template <class Visit>
  void for_each_block(const Visit& visit) {
    walk(std::cref(visit));
  }

  ACFAST_NOINLINE void walk(const std::function<void(const Box&)>& visit) {
    team_.split(blocks_.count(), [&](int, Index begin, Index end) {
      for (Index b = begin; b < end; ++b) visit(blocks_[b]);
    });
    team_.progress(grid_.points());
  }

  // Sums `share(first point, count)` over parts of the member, which its size alone decides.
  template <class Share>
  auto add_up(Share share) {
    constexpr Index size = 8192;
    const Index points = grid_.points();
    if (points <= size) return share(0, points);
    std::vector<decltype(share(0, 0))> shares(divide_up(points, size));
    team_.split(Index(shares.size()), [&](int, Index begin, Index end) {
      for (Index i = begin; i < end; ++i) shares[i] = share(i * size, std::min(size, points - i * size));
    });
    for (std::size_t i = 1; i < shares.size(); ++i) shares[0].include(shares[i]);
    return shares[0];
  }

  // A function of (offset, change of p, newer difference, lanes).
  ACFAST_INLINE auto put_result(const ChebyshevStage& stage, const StageAtPoint<T, D>& formula) const {
    return [formula, older = vector(stage.older), u = vector(at_.state), rate = vector(at_.rate()),
            out = vector(stage.out)](Index i, const auto& change, auto newer, auto lanes) ACFAST_LAMBDA {
      lanes.store_new(out + i, formula.result(formula.rate_change(change), newer, lanes.load(older + i),
                                              lanes.load(rate + i), lanes.load(u + i)));
    };
  }

  template <class Form>
  ACFAST_NOINLINE void local_stage(const Box& box, const Form F, const ChebyshevStage& stage,
                                   const StageAtPoint<T, D>& formula) const {
    const T* const u = vector(at_.state);
    const auto put = put_result(stage, formula);
    for_each_offset<D>(linear_, vector(stage.newer), box,
                       [=](Index i, const auto& newer, auto lanes) ACFAST_LAMBDA {
                         put(i, formula.p_change(F, newer, lanes.load(u + i)), newer.centre, lanes);
                       });
  }

  template <class Form>
  ACFAST_NOINLINE void find_p_change(const Box& box, const Form F, const ChebyshevStage& stage,
                                     const StageAtPoint<T, D>& formula) const {
    T *const u = vector(at_.state), *const out = vector(at_.p_change());
    for_each_offset<D>(linear_, vector(stage.newer), box,
                       [=](Index i, const auto& newer, auto lanes) ACFAST_LAMBDA {
                         lanes.store(out + i, formula.p_change(F, newer, lanes.load(u + i)));
                       });
  }

  ACFAST_NOINLINE void conserved_stage(const Box& box, const ChebyshevStage& stage,
                                       const StageAtPoint<T, D>& formula) const {
    for_each_offset<D>(closed_, vector(at_.p_change()), box,
                       [put = put_result(stage, formula), newer = vector(stage.newer)](
                           Index i, const auto& change, auto lanes)
                           ACFAST_LAMBDA { put(i, change, lanes.load(newer + i), lanes); });
  }

  // Writes `factor` times p of the new state.
  template <class Form>
  ACFAST_NOINLINE void find_new_p(const Box& box, const Form F, double factor, double kappa, int out) const {
    for_each_offset<D>(grid_, vector(at_.new_state()), box,
                       [G = F.times(T(factor)), diffusion = Diffusion<T, D>(grid_, -factor * kappa),
                        out = vector(out)](Index i, const auto& u, auto lanes) ACFAST_LAMBDA {
                         lanes.store(out + i, G.plus_derivative(diffusion.laplacian(u), u.centre));
                       });
  }

  ACFAST_NOINLINE void find_conserved_rate(const Box& box, double mobility) const {
    for_each_offset<D>(closed_, vector(at_.new_p()), box,
                       [flux = Diffusion<T, D>(closed_, mobility), out = vector(at_.new_rate())](
                           Index i, const auto& around, auto lanes)
                           ACFAST_LAMBDA { lanes.store(out + i, flux.laplacian(around)); });
  }

  void correct_mass() {
    const T* const u = vector(at_.state);
    T* const new_u = vector(at_.new_state());
    const MassBalance balance = add_up([=](Index first, Index count) ACFAST_NOINLINE {
      Register<double> changes{}, squares{};
      Extremes<Pack<T>> state;
      for_each_pack<T>(count, [&](Index i, auto lanes) ACFAST_LAMBDA {
        const auto x = lanes.load(new_u + first + i), change = x - lanes.load(u + first + i);
        add_lanes(changes, change), add_squares(squares, change), include(state, x, lanes);
      });
      return MassBalance{total(changes), total(squares), over_lanes(state)};
    });
    const MassCorrection<T> correction(balance, grid_.points());
    for (Index i = 0; i < correction.count; ++i) new_u[correction.point(i)] += correction.amount;
  }

  ACFAST_NOINLINE PointTotals measure(Index first, Index count, T h) const {
    const T *const u = vector(at_.state) + first, *const rate = vector(at_.rate()) + first,
                   *const new_u = vector(at_.new_state()) + first,
                   *const new_rate = vector(at_.new_rate()) + first, origin = *vector(at_.new_state());
    Register<double> error_squares{}, changes{}, values{}, value_squares{};
    Extremes<Pack<T>> states, errors;
    for_each_pack<T>(count, [&](Index i, auto lanes) ACFAST_LAMBDA {
      const auto x = lanes.load(new_u + i), change = x - lanes.load(u + i),
                 value = lanes.only_new(x - origin);
      const auto error = chebyshev_error(h, change, lanes.load(rate + i), lanes.load(new_rate + i));
      add_squares(error_squares, error), add_lanes(changes, change);
      add_lanes(values, value), add_squares(value_squares, value);
      include(states, x, lanes), include(errors, error, lanes);
    });
    return {total(error_squares), total(changes),     total(values),
            total(value_squares), over_lanes(states), over_lanes(errors)};
  }

  const Grid grid_, linear_, closed_;  // with the walls' values, with zero on them, and with no flux
  const Blocks blocks_;
  const AnyPotential<T> F_;
  const GradientFlow& flow_;
  const Stack<T> vectors_;
  const ChebyshevVectors at_;
  Team& team_;
  const Index first_;
  Index member_ = 0;
};

}  // namespace

template <class T>
void StepKernels<T>::chebyshev_step(const Launch& launch, std::span<const ChebyshevStep> steps,
                                    Stack<T> vector, ChebyshevVectors at, const GradientFlow& flow,
                                    Measures* measures) {
  const Grid grid = launch.grid.squeezed();
  prefer_huge_pages(vector.data, vector.items * vector.item_stride);
  std::vector<Index> moving;
  std::vector<Index> before{0};  // the stages of all that precede each of those
  for (Index m = 0; m < launch.members; ++m) {
    if (steps[m].stages)
      moving.push_back(m), before.push_back(before.back() + steps[m].stages);
    else
      rest(vector, at.state, m, grid.points(), measures);
  }
  if (moving.empty()) return;
  const double work = 2 * double(grid.points());
  Watch watch(launch);
  Team everyone(watch, launch.threads, work * double(before.back()) * (1 + flow.conserved));

  // Moves the border between two threads' shares to the nearest member that makes their stages even.
  const Index alone = everyone.taken_alone(Index(moving.size()), work);
  const auto even = [&](Index border) {
    if (border == 0 || border >= alone) return border;
    const double aim = double(before[alone]) * double(border) / double(alone);
    const Index i = std::lower_bound(before.begin(), before.end(), aim) - before.begin();
    return i - (double(before[i - 1] + before[i]) > 2 * aim);
  };
  with_dimension(grid, [&](auto D) {
    everyone.share(Index(moving.size()), work, [&](Team& team, Index begin, Index end) {
      begin = even(begin), end = even(end);
      if (begin == end) return;
      ChebyshevStepper<T, D> stepper(grid, flow, vector, at, team, moving[begin]);
      for (Index i = begin; i < end; ++i) stepper.step(moving[i], steps[moving[i]], measures);
    });
  });
}

template struct StepKernels<float>;
template struct StepKernels<double>;

}  // namespace acfast
