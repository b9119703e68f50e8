// The kernels of `line_kernels.h` as Python functions, which only the CPU's modules have. They fill their
// first arguments, and raise where other kernels would decline.
#include <string>

#include "call.h"
#include "line_kernels.h"

namespace acfast {
namespace {

void require_of(const char* name, bool condition, const char* rule) {
  if (!condition) throw std::invalid_argument(std::string(name) + " must be " + rule);
}

// A C-contiguous NumPy array of float64, which cannot be resized while this lives.
class Array {
 public:
  Array(handle array, const char* name, bool writable = false) : name_(name) {
    const char* const rule = "an aligned, C-contiguous NumPy array of float64";
    require_of(name, PyObject_CheckBuffer(array.ptr()), rule);
    view_ = py::reinterpret_borrow<py::buffer>(array).request();
    require_of(name,
               view_.format == "d" && PyBuffer_IsContiguous(view_.view(), 'C') &&
                   reinterpret_cast<std::uintptr_t>(view_.ptr) % alignof(double) == 0,
               rule);
    require_of(name, !(writable && view_.readonly), "writable");
  }

  Index columns() const { return view_.ndim == 2 ? view_.shape[1] : 0; }

  double* with_shape(const std::vector<py::ssize_t>& shape, const char* rule) const {
    require_of(name_, view_.shape == shape, rule);
    return static_cast<double*>(view_.ptr);
  }

  double* for_each(Index members) const { return with_shape({members}, "of the shape (members,)"); }

 private:
  const char* name_;
  py::buffer_info view_;
};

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
    return at_least_zero(parameter(value), name);
  }

  template <class Values>
  Values at_least_zero(Values values, const char* name) const {
    for (Index m = 0; m < members; ++m)
      require_of(name, values[m] >= 0 && std::isfinite(values[m]), "finite and at least 0");
    return values;
  }
};

Dynamics decode_dynamics(Index kind) {
  require(0 <= kind && kind <= 2, "kind must be 0, 1 or 2");
  return Dynamics(kind);
}

Sdirk decode_tableau(handle array) {
  const Array tableau(array, "tableau");
  const Index s = tableau.columns();
  const char* const shape = "of the shape (s + 1, s) for 1 to 6 stages";
  require_of("tableau", 1 <= s && s <= Sdirk::max_stages, shape);
  const double* const a = tableau.with_shape({s + 1, s}, shape);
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
  const Array taus(tau, "tau");
  std::optional<Array> counts;
  if (!unstable.is_none()) counts.emplace(unstable, "unstable", true);
  const LineSolve arguments{call.write(x, "x"),          counts ? counts->for_each(call.members) : nullptr,
                            call.read(force, "force"),   call.read(second_derivative, "second_derivative"),
                            taus.for_each(call.members), call.coefficient(kappa, "kappa")};
  for (Index m = 0; m < call.members; ++m)
    require(arguments.tau[m] >= StageWeights::least_tau, "tau must be at least 1e-200");
  call.run([&](auto) { solve_lines(call.launch, dynamics, arguments); }, 16);
}

void step(handle measures, handle state, handle rate, handle new_state, handle new_rate, handle h,
          handle tolerance, handle tableau, handle mobility, handle kappa, handle grid, handle code,
          Index kind) {
  LineCall call(grid, state, "state");
  const Dynamics dynamics = decode_dynamics(kind);
  const Sdirk scheme = decode_tableau(tableau);
  const Potential potential = decode_potential(code);
  const Array results(measures, "measures", true), steps(h, "h"), tolerances(tolerance, "tolerance");
  static_assert(sizeof(Measures) == 8 * sizeof(double));
  const LineStep arguments{
      reinterpret_cast<Measures*>(results.with_shape({call.members, 8}, "of the shape (members, 8)")),
      call.read(state, "state"),
      call.read(rate, "rate"),
      call.write(new_state, "new_state"),
      call.write(new_rate, "new_rate"),
      call.at_least_zero(steps.for_each(call.members), "h"),
      call.at_least_zero(tolerances.for_each(call.members), "tolerance"),
      call.coefficient(mobility, "mobility"),
      call.coefficient(kappa, "kappa")};
  call.run([&](auto) { step_lines(call.launch, dynamics, arguments, scheme, potential); }, 16);
}

}  // namespace
}  // namespace acfast

// bindings.cpp refers to this weakly, and calls it in the modules that link this file.
void bind_lines(pybind11::module_& module) {
  module.def("solve_lines", acfast::solve);
  module.def("implicit_step", acfast::step);
}
