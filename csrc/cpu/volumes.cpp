// Steps in 2D and 3D, one member at a time, by whichever exact solver is cheaper for it.
#include <optional>

#include "cpu/modes.h"
#include "cpu/stepper.h"
#include "cpu/strips.h"
#include "cpu/sweeps.h"

namespace acfast::cpu {

namespace {

template <class T>
class Volumes final : public Stepper<T> {
 public:
  Volumes(const Grid& grid, const ImexEuler& step, Team& team)
      : grid_(grid),
        step_(step),
        team_(team),
        sweep_solver_(team),
        narrow_(StripSolver<T>::suits(grid)),
        mode_cost_(narrow_ ? StripSolver<T>::cost(grid) : ModeSolver<T>::cost(grid)) {}

  void advance(Group group, Field<const T> u, Field<T> out, Index steps) override {
    const double alpha = step_.alpha[group.first];
    const bool incremental = is_incremental(step_.potential.form, grid_.stiffness(alpha));
    const int sweeps = step_.sweeps<T>(grid_.stiffness(alpha));
    const System<T> system{grid_,       step_.potential, alpha,   step_.dt[group.first],
                           incremental, u.data,          out.data};
    if (sweeps > 0 && SweepSolver<T>::cost(grid_, sweeps) < mode_cost_)
      by_sweeps(system, sweeps, steps);
    else
      narrow_ ? by_modes(strip_solver_, system, steps) : by_modes(mode_solver_, system, steps);
  }

 private:
  template <class Solver>
  void by_modes(std::optional<Solver>& solver, System<T> system, Index steps) {
    if (!solver) solver.emplace(grid_, team_);
    for (Index step = 0; step < steps; ++step, system.u = system.out) {
      solver->solve(system);
      team_.progress(grid_.points());
    }
  }

  // Sweeps cannot work in place, so the states alternate between the output and a spare field.
  void by_sweeps(System<T> system, int sweeps, Index steps) {
    T* const out = system.out;
    const bool start_in_out = steps % 2 == 1 && system.u != out;
    for (Index step = 0; step < steps; ++step, system.u = system.out) {
      system.out = start_in_out == (step % 2 == 0) ? out : spare_.reserve(grid_.points());
      sweep_solver_.solve(system, sweeps);
      team_.progress(grid_.points());
    }
    if (system.out != out) std::copy_n(system.out, grid_.points(), out);
  }

  Grid grid_;
  ImexEuler step_;
  Team& team_;
  SweepSolver<T> sweep_solver_;
  std::optional<ModeSolver<T>> mode_solver_;
  std::optional<StripSolver<T>> strip_solver_;
  bool narrow_;
  double mode_cost_;
  Buffer<T> spare_;
};

template <class T>
std::unique_ptr<Stepper<T>> make_volumes(const Grid& grid, const ImexEuler& step, Team& team) {
  return std::make_unique<Volumes<T>>(grid, step, team);
}

}  // namespace

template <class T>
Strategy<T> volume_strategy(const Grid& grid, Index members) {
  // Lanes of members pay while they are mostly full and the grids fit in L2.
  const Index filled = 100 * members / round_up(members, width<T>);
  if (grid.points() <= (grid.ndim == 2 ? 4096 : 16384) && filled >= (grid.points() <= 256 ? 25 : 75))
    return {width<T>, make_small_grids<T>};
  return {1, make_volumes<T>};
}

template Strategy<float> volume_strategy(const Grid&, Index);
template Strategy<double> volume_strategy(const Grid&, Index);

}  // namespace acfast::cpu
