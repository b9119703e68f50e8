// Direct solves and SDIRK steps on lines. A thread takes a member through all of its work.
#include "cpu/line_stage.h"
#include "cpu/team.h"
#include "line_kernels.h"

namespace acfast {

using namespace cpu;

namespace {

using V = Pack<double>;

template <int B>
class LineSolver {
 public:
  LineSolver(const Axis& axis, Dynamics dynamics, const LineSolve& call)
      : axis_(axis.homogeneous()), dynamics_(dynamics), call_(call), system_(axis), lines_(2, axis.size) {}

  // Iterative refinement makes up for the lack of pivoting.
  void operator()(Index m) {
    constexpr int most_solves = 8;
    const Index n = axis_.size;
    const double *const force = call_.force[m], *const second_derivative = call_.second_derivative[m];
    double *const x = lines_[0], *const mu = lines_[1];
    system_.factor({dynamics_, axis_, call_.tau[m], call_.kappa[m]}, second_derivative);
    if (call_.unstable) call_.unstable[m] = double(system_.unstable_modes());
    std::fill_n(x, n, 0.0);
    double multiplier = 0, before = 0;
    for (int solves = 0; solves < most_solves; ++solves) {
      for_each_diffusion(axis_, call_.kappa[m], x, [=](Index i, auto lanes, V x, V diffusion) ACFAST_LAMBDA {
        lanes.store(mu + i, lanes.load(second_derivative + i) * x + diffusion - lanes.load(force + i));
      });
      const double* const correction = system_.solve(multiplier, [=](Index i, auto lanes) ACFAST_LAMBDA {
        return std::pair(lanes.load(mu + i), lanes.load(x + i));
      });
      const double size = Statistics::of(n, correction).peak();
      if (solves > 2 && !(size < before / 2)) break;
      for (Index i = 0; i < n; ++i) x[i] += correction[i];
      if (size <= 1e-12 * Statistics::of(n, x).peak()) break;
      before = size;
    }
    std::copy_n(x, n, call_.x[m]);
  }

 private:
  const Axis axis_;
  const Dynamics dynamics_;
  const LineSolve& call_;
  LineSystem<B> system_;
  PaddedLines lines_;
};

template <int B>
class LineStepper {
 public:
  LineStepper(const Axis& axis, Dynamics dynamics, const LineStep& call, const Sdirk& scheme,
              const Potential& potential)
      : n_(axis.size),
        call_(call),
        scheme_(scheme),
        stage_(axis, dynamics, potential),
        increments_(scheme.stages + 1, n_),
        last_stage_(1, n_) {}

  void operator()(Index m) {
    const double* const state = call_.state[m];
    const double span = scheme_.gamma * call_.h[m], tau = span * call_.mobility[m];
    const bool rests = !(tau >= StageWeights::least_tau);
    if (!rests) {
      const Statistics values = Statistics::of(n_, state);
      stage_.begin(state, values, tau, call_.kappa[m], call_.tolerance[m]);
      if (take_stages(state, call_.rate[m], span, values.most - values.least)) {
        const Statistics error =
            Statistics::of(n_, stage_.filtered(combination(scheme_.error, scheme_.stages)));
        call_.measures[m] = measure(state, stage_.u, error, stage_.solves);
        std::copy_n(stage_.u, n_, call_.new_state[m]);
        return scale(increments_[scheme_.stages], 1 / span, call_.new_rate[m]);
      }
    }
    constexpr double nan = std::numeric_limits<double>::quiet_NaN();
    call_.measures[m] =
        rests ? measure(state, state, {}, 0) : Measures{nan, nan, nan, nan, nan, nan, {nan, nan}};
    std::memmove(call_.new_state[m], state, n_ * sizeof(double));
    std::memmove(call_.new_rate[m], call_.rate[m], n_ * sizeof(double));
  }

 private:
  bool take_stages(const double* state, const double* rate, double span, double range) {
    double *const u = stage_.u, *const anchor = stage_.anchor, *const last = last_stage_[0];
    for (double* line : {u, anchor, last}) std::copy_n(state, n_, line);
    // At an equilibrium the rate is noise, which a long step would magnify.
    if (stage_.is_solved())
      std::fill_n(increments_[0], n_, 0.0);
    else
      scale(rate, span, increments_[0]);
    for (int s = 1; s <= scheme_.stages; ++s) {
      // A guess that is wild, or that leads nowhere, gives way to the last stage.
      if (!(predict(s, state) <= range / 2 && stage_.solve())) {
        std::copy_n(last, n_, u);
        if (!stage_.solve()) return false;
      }
      for_each_register(n_, [=, increment = increments_[s]](Index i, auto lanes) ACFAST_LAMBDA {
        const V value = lanes.load(u + i);
        lanes.store(increment + i, value - lanes.load(anchor + i)), lanes.store(last + i, value);
      });
    }
    return true;
  }

  // Sets the anchor of stage s and a guess at it. Returns the guess's largest distance from the last stage.
  double predict(int s, const double* state) {
    const auto known = combination(scheme_.anchor[s], s - 1), guess = combination(scheme_.guess[s], s - 1, 0);
    const Statistics moves =
        Statistics::of(n_, [=, u = stage_.u, anchor = stage_.anchor, last = last_stage_[0],
                            poles = stage_.has_poles()](Index i, auto lanes) ACFAST_LAMBDA {
          const V base = lanes.load(state + i) + known(i, lanes), from = lanes.load(last + i);
          V move = base + guess(i, lanes) - from;
          if (poles) {  // a guess goes less than half of the way to a pole
            const V up = 0.49 * (1 - from), down = -0.49 * (1 + from);
            move = select(up < move, up, select(move < down, down, move));
          }
          lanes.store(anchor + i, base), lanes.store(u + i, from + move);
          return move;
        });
    return std::isfinite(moves.rms) ? moves.peak() : std::numeric_limits<double>::infinity();
  }

  // Σ weightⱼ Zⱼ from `first` to `last`, as a function of the points.
  auto combination(const double* weight, int last, int first = 1) const {
    return [=, &Z = increments_](Index i, auto lanes) ACFAST_LAMBDA {
      V sum = 0;
      for (int j = first; j <= last; ++j) sum = sum + weight[j] * lanes.load(Z[j] + i);
      return sum;
    };
  }

  void scale(const double* from, double factor, double* to) const {
    for (Index i = 0; i < n_; ++i) to[i] = factor * from[i];
  }

  Measures measure(const double* state, const double* u, const Statistics& error, int solves) const {
    const Statistics values = Statistics::of(n_, u);
    const Statistics change = Statistics::of(
        n_, [=](Index i, auto lanes) ACFAST_LAMBDA { return lanes.load(u + i) - lanes.load(state + i); });
    return {.error = error.rms,
            .peak = abs(error.peak()),
            .variation = Statistics::of(n_, u, values.mean).rms,
            .range = values.most - values.least,
            .level = abs(values.mean),
            .drift = abs(change.mean),
            .extra = {double(solves), 0}};
  }

  const Index n_;
  const LineStep& call_;
  const Sdirk& scheme_;
  LineStage<B> stage_;
  PaddedLines increments_, last_stage_;
};

// Gives each thread a `Worker`, and that its members. A point costs as much as in `passes` stencils.
template <template <int> class Worker, class... Arguments>
void for_each_member(const Launch& launch, Index passes, Dynamics dynamics, const Arguments&... arguments) {
  const Axis axis = launch.grid.squeezed().axis[0];
  Watch watch(launch);
  Team everyone(watch, launch.threads, double(passes * axis.size) * double(launch.members));
  everyone.share(launch.members, 0, [&](Team& team, Index first, Index last) {
    const auto run = [&](auto worker) {
      for (Index m = first; m < last; ++m) worker(m), team.progress(passes * axis.size);
    };
    if (dynamics == Dynamics::allen_cahn)
      run(Worker<1>(axis, dynamics, arguments...));
    else
      run(Worker<2>(axis, dynamics, arguments...));
  });
}

void solve_lines(const Launch& launch, Dynamics dynamics, const LineSolve& call) {
  for_each_member<LineSolver>(launch, 16, dynamics, call);
}

void step_lines(const Launch& launch, Dynamics dynamics, const LineStep& call, const Sdirk& scheme,
                const Potential& potential) {
  for_each_member<LineStepper>(launch, 16 * scheme.stages, dynamics, call, scheme, potential);
}

constexpr LineKernels kernels{solve_lines, step_lines};

}  // namespace

const LineKernels* const line_kernels = &kernels;

}  // namespace acfast
