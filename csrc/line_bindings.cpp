// The kernels of `line_kernels.h` as Python functions, which only the CPU's modules have. They fill their
// first arguments, and raise where other kernels would decline.
#include "call.h"
#include "host_array.h"
#include "line_kernels.h"

namespace acfast {
namespace {

handle on_cpu(handle tensor, const char* name) {
  require_of(name,
             py::isinstance(tensor, torch().tensor) && torch().is_cpu.is_set(tensor) &&
                 !torch().is_neg.holds(tensor),
             "a tensor on the CPU");
  return tensor;
}

handle field(handle tensor, const char* name) {
  require_of(name, on_cpu(tensor, name).attr("dtype").is(torch().module.attr("float64")), "float64");
  return tensor;
}

class LineCall : public Call {
 public:
  LineCall(handle grid, handle model, const char* name) : Call(decode_grid(grid), field(model, name)) {
    require(launch.grid.squeezed().ndim == 1, "the grid must be a line");
    require_of(name, torch().numel.integer(model) == members * launch.grid.points(),
               "whole fields of the grid");
  }

  AnyField read(handle tensor, const char* name) { return in(field(tensor, name)); }

  AnyField write(handle tensor, const char* name) {
    require_of(name, torch().is_contiguous.holds(field(tensor, name)), "contiguous");
    return out(tensor);
  }

  Parameter coefficient(handle value, const char* name) {
    require_of(name,
               PyFloat_Check(value.ptr()) || on_cpu(value, name).attr("is_floating_point")().cast<bool>(),
               "a float or a tensor of floats");
    return at_least_zero(parameter(value), members, name);
  }
};

Dynamics decode_dynamics(Index kind) {
  require(0 <= kind && kind <= 2, "kind must be 0, 1 or 2");
  return Dynamics(kind);
}

Sdirk decode_tableau(handle array) {
  const HostArray tableau(array, "tableau");
  const Index s = tableau.rows() - 1;
  require_of("tableau", 1 <= s && s <= Sdirk::max_stages && tableau.has_shape({s + 1, s}),
             "of the shape (s + 1, s) for 1 to 6 stages");
  const double* const a = tableau.data();
  for (Index i = 0; i <= s; ++i)
    for (Index j = 0; j < s; ++j)
      require_of("tableau",
                 a[0] > 0 && std::isfinite(a[i * s + j]) && (j < i || a[i * s + j] == (i == j) * a[0]),
                 "finite and lower triangular, with one positive value on its diagonal");
  return {a, int(s)};
}

void solve(handle x, handle unstable, handle force, handle second_derivative, handle tau, handle kappa,
           handle grid, Index kind) {
  LineCall call(grid, force, "force");
  const Dynamics dynamics = decode_dynamics(kind);
  const HostArray taus(tau, "tau"), counts(unstable, "unstable", HostArray::write);
  const LineSolve arguments{call.write(x, "x"),          counts ? counts.for_each(call.members) : nullptr,
                            call.read(force, "force"),   call.read(second_derivative, "second_derivative"),
                            taus.for_each(call.members), call.coefficient(kappa, "kappa")};
  for (Index m = 0; m < call.members; ++m)
    require(arguments.tau[m] >= StageWeights::least_tau, "tau must be at least 1e-200");
  call.run([&](auto) { line_kernels->solve(call.launch, dynamics, arguments); }, 16);
}

void step(handle measures, handle state, handle rate, handle new_state, handle new_rate, handle h,
          handle tolerance, handle tableau, handle mobility, handle kappa, handle grid, handle code,
          Index kind) {
  LineCall call(grid, state, "state");
  const Dynamics dynamics = decode_dynamics(kind);
  const Sdirk scheme = decode_tableau(tableau);
  const Potential potential = decode_potential(code);
  const HostArray results(measures, "measures", HostArray::write), steps(h, "h"),
      tolerances(tolerance, "tolerance");
  const LineStep arguments{results.measures(call.members),
                           call.read(state, "state"),
                           call.read(rate, "rate"),
                           call.write(new_state, "new_state"),
                           call.write(new_rate, "new_rate"),
                           at_least_zero(steps.for_each(call.members), call.members, "h"),
                           at_least_zero(tolerances.for_each(call.members), call.members, "tolerance"),
                           call.coefficient(mobility, "mobility"),
                           call.coefficient(kappa, "kappa")};
  call.run([&](auto) { line_kernels->step(call.launch, dynamics, arguments, scheme, potential); }, 16);
}

}  // namespace

void bind_lines(py::module_& module) {
  if (!line_kernels) return;
  module.def("solve_lines", solve);
  module.def("implicit_step", step);
}

}  // namespace acfast
