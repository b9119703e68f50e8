// Trajectories and their adjoints, in any dimension: which threads take which members.
#include <array>
#include <vector>

#include "core/imex_adjoint.h"
#include "cpu/buffer.h"
#include "cpu/stars.h"
#include "cpu/stepper.h"

namespace acfast {

using namespace cpu;

namespace {

// The members of a call, in the groups that its strategy asks for.
template <class T>
class Batch {
 public:
  explicit Batch(const Launch& launch)
      : grid(launch.grid.squeezed()),
        strategy((grid.ndim == 1 ? line_strategy<T> : volume_strategy<T>)(grid, launch.members)),
        launch_(launch) {}

  // Has each team of threads make a worker by `hire(team)`, and call it on its groups.
  template <class Hire>
  void run(Field<T> out, Index steps, Hire hire) const {
    const Index size = strategy.group_size, members = launch_.members;
    const double step_work = double(grid.points()) * (grid.ndim == 1 ? 1 : 4);
    prefer_huge_pages(out.data, (members - 1) * out.stride + grid.points());
    Watch watch(launch_);
    Team team(watch, launch_.threads, step_work * double(members) * double(steps + 1));
    team.share(divide_up(members, size), size == 1 ? step_work : 0, [&](Team& crew, Index begin, Index end) {
      if (begin == end) return;
      auto worker = hire(crew);
      for (Index first = begin * size; first < end * size; first += size)
        worker(Group{first, std::min(size, members - first)});
    });
  }

  const Grid grid;
  const Strategy<T> strategy;

 private:
  const Launch& launch_;
};

// The passes of `carry_back` on one group at a time, from any stepper.
template <class T>
class Adjoint {
  using In = Field<const T>;
  using Out = Field<T>;

 public:
  Adjoint(const Batch<T>& batch, const ImexEuler& step, Team& team)
      : grid_(batch.grid),
        blocks_(grid_),
        step_(step),
        team_(team),
        forward_(batch.strategy.make(grid_, step, team)),
        resolvent_(batch.strategy.make(grid_.homogeneous(), {step.alpha, step.dt, {}}, team)) {}

  void pull_back(Group group, In u, In cotangent, Out out, Out sums, Index steps, bool by_parameters) {
    if (!by_parameters && forward_->pull_back(group, u, cotangent, out, steps)) return;
    const Index count = blocks_.count();
    group_ = group;
    sums_.assign(group.count * count, {});
    carry_back(*this, u, cotangent, out, steps, by_parameters);
    for (Index m = 0; m < group.count; ++m) {
      double by_alpha = 0, by_dt = 0;
      for (Index i = m * count; i < (m + 1) * count; ++i) by_alpha += sums_[i][0], by_dt += sums_[i][1];
      sums[m][0] = T(by_alpha), sums[m][1] = T(by_dt);
    }
  }

  auto reserve(Index count) {
    const Index points = grid_.points(), size = group_.count * points;
    return [=, storage = storage_.reserve(count * size)](Index k) { return Out{storage + k * size, points}; };
  }
  void advance(In u, Out next) { forward_->advance(group_, u, next, 1); }
  void resolve(In cotangent, Out w) { resolvent_->advance(group_, cotangent, w, 1); }
  void react(In u, In w, Out out) {
    for_each_block([&](Index m, const Box& box, Index) {
      through_reaction(box, step_.dt[group_.first + m], u[m], w[m], out[m]);
    });
  }
  void add_products(In u, In next, In w) {
    for_each_block(
        [&](Index m, const Box& box, Index i) { add_products(box, u[m], next[m], w[m], sums_[i]); });
  }

 private:
  // Calls `visit(member, box, number)` on each block of the group.
  template <class Visit>
  void for_each_block(Visit visit) {
    const Index count = blocks_.count();
    team_.split(group_.count * count, [&](int, Index begin, Index end) {
      for (Index i = begin; i < end; ++i) visit(i / count, blocks_[i % count], i);
    });
  }

  void through_reaction(const Box& box, double dt, const T* u, const T* w, T* out) const {
    // A block spans every axis inside the one that it cuts, so it is one run of memory.
    const Index first = view(grid_, u)[{box.begin[0], box.begin[1], box.begin[2]}] - u;
    with_potential<T>(step_.potential, [&](const auto F) {
      const auto reaction = F.times(T(-dt));
      for_each_pack<T>(box.size(0) * box.size(1) * box.size(2), [=](Index i, auto lanes) ACFAST_LAMBDA {
        const auto x = lanes.load(w + first + i);
        lanes.store(out + first + i, x + x * reaction.second_derivative(lanes.load(u + first + i)));
      });
    });
  }

  void add_products(const Box& box, const T* u, const T* next, const T* w,
                    std::array<double, 2>& sums) const {
    const View<const T> states = view(grid_, u), weights = view(grid_, w);
    with_formulas<T>(grid_, step_.potential, [&](auto D, const auto F) {
      const Diffusion<T, D> diffusion(grid_, 1);
      Sum<T> by_alpha, by_dt;
      for_each_star<D>(grid_, next, box, [&](Point p, const auto& star, auto lanes) ACFAST_LAMBDA {
        const auto weight = lanes.load(weights[p]);
        by_alpha.add(weight * diffusion.laplacian(star), lanes);
        by_dt.add(weight * F.plus_derivative(decltype(weight)(0), lanes.load(states[p])), lanes);
      });
      sums[0] += by_alpha.total(), sums[1] -= by_dt.total();
    });
  }

  Grid grid_;
  Blocks blocks_;
  ImexEuler step_;
  Team& team_;
  std::unique_ptr<Stepper<T>> forward_, resolvent_;
  Group group_{};
  Buffer<T> storage_;
  std::vector<std::array<double, 2>> sums_;
};

}  // namespace

template <class T>
void Kernels<T>::imex(const Launch& launch, In u, Out out, const ImexEuler& step, Index steps) {
  const Batch<T> batch(launch);
  batch.run(out, steps, [&](Team& team) {
    return [&, stepper = batch.strategy.make(batch.grid, step, team)](Group group) {
      stepper->advance(group, u.from(group.first), out.from(group.first), steps);
    };
  });
}

template <class T>
void Kernels<T>::imex_adjoint(const Launch& launch, In u, In cotangent, Out out, Out sums,
                              const ImexEuler& step, Index steps, bool by_parameters) {
  const Batch<T> batch(launch);
  std::fill_n(sums.data, 2 * launch.members, T(0));
  batch.run(out, 2 * steps, [&](Team& team) {
    return [&, adjoint = Adjoint<T>(batch, step, team)](Group group) mutable {
      const Index m = group.first;
      adjoint.pull_back(group, u.from(m), cotangent.from(m), out.from(m), sums.from(m), steps, by_parameters);
    };
  });
}

template void Kernels<float>::imex(const Launch&, In, Out, const ImexEuler&, Index);
template void Kernels<double>::imex(const Launch&, In, Out, const ImexEuler&, Index);
template void Kernels<float>::imex_adjoint(const Launch&, In, In, Out, Out, const ImexEuler&, Index, bool);
template void Kernels<double>::imex_adjoint(const Launch&, In, In, Out, Out, const ImexEuler&, Index, bool);

}  // namespace acfast
