// Steps in 1D. A block takes a line, and each of its threads keeps a piece of it in registers for all the
// steps.
//
// The pieces' inflows come from two scans across the block, one for each recurrence. A line too long for a
// block is cut into segments instead, and each step takes three launches: summarise, join, solve.
#include <algorithm>

#include "core/recurrence.h"
#include "cuda/stepper.h"

namespace acfast::cuda {

namespace {

constexpr int piece = 8, max_threads = 512, max_warps = max_threads / warp, segment = piece * max_threads;

// The resolvent on the `length` points that a block holds.
template <class T>
class BlockSolver {
 public:
  __device__ BlockSolver(double r, int length)
      : stiff_(r > stiff_above),
        count_(max(0, min(piece, length - int(threadIdx.x) * piece))),
        last_thread_((length - 1) / piece) {
    weight_ = stiff_ ? gain(r) : double(T(decay(r)));
    const double g = stiff_ ? weight_ : 1 - weight_;
    const int before = min(length, int(threadIdx.x) * piece);
    const Length<double> own(g, fade(g, count_)), rest(g, fade(g, length - before - count_));
    whole = {g, fade(g, length)};
    own_pass_ = own.pass(), own_echo_ = own.echo();
    piece_pass_ = 1 - fade(g, piece);
    pass_before_ = 1 - fade(g, before);
    lane_pass_[0] = 1 - fade(g, threadIdx.x % warp * piece);
    lane_pass_[1] = 1 - fade(g, (warp - 1 - threadIdx.x % warp) * piece);
    rest_pass_ = rest.pass(), rest_echo_ = rest.echo();
  }

  Length<double> whole;

  __device__ int count() const { return count_; }

  // What flows out of the block's points, for the right-hand side x, when nothing flows in.
  __device__ Stretch<double> summarise(const T (&x)[piece]) {
    const Stretch<double> own = stiff_ ? summarise_piece<double, true>(x) : summarise_piece<T, false>(x);
    double* const shared = shared_memory<double>();
    inside_.out = scan<low>(own.out, shared);
    const double back = own.back + own.echo * inside_.out;
    inside_.back = scan<high>(back, shared + max_warps);

    double* const ends = shared + 2 * max_warps;
    if (int(threadIdx.x) == last_thread_) ends[0] = own.last_out(inside_.out);
    if (threadIdx.x == 0) ends[1] = back + own.pass * inside_.back;
    __syncthreads();
    const Stretch<double> result{whole.pass(), whole.echo(), ends[0], ends[1]};
    if (blockDim.x == warp) __syncwarp();  // a larger block meets again in its next scan
    return result;
  }

  // Then overwrites x with the solution, for the block's inflow.
  __device__ void solve(T (&x)[piece], const Inflow<double>& block) const {
    const double out = inside_.out + pass_before_ * block.out;
    const double back =
        inside_.back + rest_pass_ * block.back + rest_echo_ * own_pass_ * pass_before_ * block.out;
    if (stiff_)
      run<double, true>(x, out, back);
    else
      run<T, false>(x, T(out), T(back));
  }

 private:
  // Both recurrences in place. Returns the last y and the first z.
  template <class S, bool Stiff>
  __device__ Inflow<S> run(T (&x)[piece], S y, S z) const {
    const Filter<S, Stiff> filter{S(weight_)};
    ACFAST_UNROLL
    for (int i = 0; i < piece; ++i)
      if (i < count_) x[i] = T(y = filter(y, S(x[i])));
    ACFAST_UNROLL
    for (int i = piece - 1; i >= 0; --i)
      if (i < count_) x[i] = T(z = filter(z, S(x[i])));
    return {y, z};
  }

  // Starting from a nearby value keeps a constant field exact. A stiff solution is more precise from zero.
  template <class S, bool Stiff>
  __device__ Stretch<double> summarise_piece(const T (&x)[piece]) const {
    T copy[piece];
    ACFAST_UNROLL
    for (int i = 0; i < piece; ++i) copy[i] = x[i];
    const S guess = Stiff ? 0 : x[0];
    const Inflow<S> ends = run<S, Stiff>(copy, guess, guess);
    return Stretch<double>{own_pass_, own_echo_, 0, 0}.with_outflow(ends.out, ends.back, guess);
  }

  // What reaches this thread of the `value`s that the threads on the side `From` send towards it.
  template <Side From>
  __device__ double scan(double value, double* totals) const {
    const int lane = From == low ? threadIdx.x % warp : warp - 1 - threadIdx.x % warp;
    const auto upstream = [](double x, int distance) {
      return From == low ? __shfl_up_sync(all_lanes, x, distance) : __shfl_down_sync(all_lanes, x, distance);
    };
    double pass = piece_pass_;
    ACFAST_UNROLL
    for (int distance = 1; distance < warp; distance *= 2, pass *= pass) {
      const double sent = upstream(value, distance);
      if (lane >= distance) value += pass * sent;
    }
    const double sent = upstream(value, 1), within_warp = lane > 0 ? sent : 0;
    if (blockDim.x == warp) return within_warp;

    const int place = From == low ? threadIdx.x / warp : (blockDim.x - 1 - threadIdx.x) / warp;
    if (lane == warp - 1) totals[place] = value;
    __syncthreads();
    double entering = 0;
    for (int w = 0; w < place; ++w) entering = totals[w] + pass * entering;
    return within_warp + lane_pass_[From] * entering;
  }

  bool stiff_;
  int count_, last_thread_;
  double weight_, own_pass_, own_echo_, piece_pass_, pass_before_, lane_pass_[2], rest_pass_, rest_echo_;
  Inflow<double> inside_;  // this piece's inflow when nothing flows into the block
};

constexpr Index shared_bytes_needed = (2 * max_warps + 2) * sizeof(double);

template <class T>
struct Lines {
  Axis axis;
  Parameter alpha, dt;
  AnyPotential<T> F;
  Field<const T> u;
  Field<T> out;
};

template <class T>
__device__ void load_piece(T (&x)[piece], const T* from, int count) {
  ACFAST_UNROLL
  for (int i = 0; i < piece; ++i) x[i] = i < count ? from[i] : 0;
}

template <class T>
__device__ void store_piece(const T (&x)[piece], T* to, int count) {
  ACFAST_UNROLL
  for (int i = 0; i < piece; ++i)
    if (i < count) to[i] = x[i];
}

template <class T>
__device__ void react(T (&x)[piece], const AnyPotential<T>& F, T dt) {
  F.visit([&](const auto form) {
    const auto reaction = form.times(-dt);
    ACFAST_UNROLL
    for (int i = 0; i < piece; ++i) x[i] = reaction.plus_derivative(x[i], x[i]);
  });
}

// `record` also writes -dt F''(u) of each step to `history`. `replay` is the adjoint, which reads that back.
enum class Mode { advance, record, replay };

template <class T, Mode mode>
__global__ void __launch_bounds__(max_threads, 1)
    trajectory_kernel(const __grid_constant__ Lines<T> lines, Index steps, T* history) {
  const Index m = blockIdx.x, first = threadIdx.x * piece;
  BlockSolver<T> solver(lines.axis.stiffness(lines.alpha[m]), int(lines.axis.size));
  const T dt = T(lines.dt[m]);
  T x[piece];
  load_piece(x, lines.u[m] + first, solver.count());
  for (Index step = 0; step < steps; ++step) {
    const auto slot = [&](Index k, int i) -> T& {
      return history[((m * steps + k) * piece + i) * blockDim.x + threadIdx.x];
    };
    if constexpr (mode == Mode::record) {
      ACFAST_UNROLL
      for (int i = 0; i < piece; ++i) slot(step, i) = -dt * lines.F.second_derivative(x[i]);
    }
    if constexpr (mode != Mode::replay) react(x, lines.F, dt);
    solver.solve(x, solver.whole.close(solver.summarise(x), lines.axis, low));
    if constexpr (mode == Mode::replay) {
      ACFAST_UNROLL
      for (int i = 0; i < piece; ++i) x[i] += x[i] * slot(steps - 1 - step, i);
    }
  }
  if constexpr (mode != Mode::record) store_piece(x, lines.out[m] + first, solver.count());
}

struct Segment {
  Stretch<double> stretch;
  Inflow<double> inflow;
};

template <class T, bool Solve>
__global__ void __launch_bounds__(max_threads, 1)
    segment_kernel(const __grid_constant__ Lines<T> lines, Index count, Segment* segments) {
  const Index m = blockIdx.x / count, start = blockIdx.x % count * segment,
              first = start + threadIdx.x * piece;
  const Index left = lines.axis.size - start;
  BlockSolver<T> solver(lines.axis.stiffness(lines.alpha[m]), left < segment ? int(left) : segment);
  T x[piece];
  load_piece(x, lines.u[m] + first, solver.count());
  react(x, lines.F, T(lines.dt[m]));
  const Stretch<double> stretch = solver.summarise(x);
  if constexpr (Solve) {
    solver.solve(x, segments[blockIdx.x].inflow);
    store_piece(x, lines.out[m] + first, solver.count());
  } else if (threadIdx.x == 0) {
    segments[blockIdx.x].stretch = stretch;
  }
}

template <class T>
__global__ void join_kernel(const __grid_constant__ Lines<T> lines, Index members, Index count,
                            Segment* segments) {
  const Index m = global_thread();
  if (m >= members) return;
  const double g = BlockSolver<T>(lines.axis.stiffness(lines.alpha[m]), 1).whole.g;
  join_pieces({g, fade(g, lines.axis.size)}, lines.axis, low, [&](Side from, auto visit) {
    for (Index i = 0; i < count; ++i) {
      Segment& s = segments[m * count + (from == low ? i : count - 1 - i)];
      visit(s.stretch, s.inflow.out, s.inflow.back);
    }
  });
}

template <class T>
class LineStepper final : public Stepper<T> {
 public:
  explicit LineStepper(const Problem& problem)
      : problem_(problem),
        segments_(divide_up(problem.grid.points(), segment)),
        shape_{problem.members * segments_,
               int(std::min<Index>(round_up(divide_up(problem.grid.points(), piece), warp), max_threads)),
               shared_bytes_needed} {}

  void advance(Field<const T> u, Field<T> out, Index steps) override {
    Device& device = problem_.device;
    if (segments_ > 1 && !summaries_) summaries_ = device.scratch<Segment>(shape_.blocks);
    for (Index done = 0; done < steps; u = out, device.progress()) {
      const Lines<T> job = lines(problem_.grid.axis[0], u, out);
      const Index count = segments_ > 1 ? 1 : std::min(steps - done, steps_per_launch);
      if (segments_ > 1) {
        device.launch(segment_kernel<T, false>, shape_, job, segments_, summaries_);
        device.launch(join_kernel<T>, {divide_up(problem_.members, warp), warp}, job, problem_.members,
                      segments_, summaries_);
        device.launch(segment_kernel<T, true>, shape_, job, segments_, summaries_);
      } else {
        device.launch(trajectory_kernel<T, Mode::advance>, shape_, job, count, static_cast<T*>(nullptr));
      }
      done += count;
    }
  }

  bool pull_back(Field<const T> u, Field<const T> cotangent, Field<T> out, Index steps) override {
    if (segments_ > 1) return false;
    const Device& device = problem_.device;
    const Axis& axis = problem_.grid.axis[0];
    T* const history = device.scratch<T>(shape_.blocks * steps * piece * shape_.threads);
    device.launch(trajectory_kernel<T, Mode::record>, shape_, lines(axis, u, {}), steps, history);
    device.launch(trajectory_kernel<T, Mode::replay>, shape_, lines(axis.homogeneous(), cotangent, out),
                  steps, history);
    return true;
  }

 private:
  Lines<T> lines(const Axis& axis, Field<const T> u, Field<T> out) const {
    return {axis, problem_.step.alpha, problem_.step.dt, AnyPotential<T>(problem_.step.potential), u, out};
  }

  Problem problem_;
  Index segments_;
  Shape shape_;
  Segment* summaries_ = nullptr;
};

}  // namespace

template <class T>
std::unique_ptr<Stepper<T>> make_line_stepper(const Problem& problem) {
  return std::make_unique<LineStepper<T>>(problem);
}

template std::unique_ptr<Stepper<float>> make_line_stepper(const Problem&);
template std::unique_ptr<Stepper<double>> make_line_stepper(const Problem&);

}  // namespace acfast::cuda
