// The kernels as Python functions. Each takes a result to fill, then its operator's arguments, and returns
// the result, or None if it does not cover the call. Given None to fill, it makes the result itself, but only
// if torch need not see the call. That is the quickest way in.
#include "arguments.h"

namespace acfast {
namespace {

using py::handle, py::object;

bool interrupted() {
  py::gil_scoped_acquire gil;
  return PyErr_CheckSignals() != 0;
}

template <class... Values>
bool declines(handle out, Values... values) {
  return out.is_none() && !(is_ordinary(values) && ...);
}

class Call : public Tensors {
 public:
  Call(const Grid& grid, handle model)
      : Tensors(model, grid.points()),
        launch{grid, members, int(torch().get_num_threads.integer(torch().module)), interrupted} {}

  const Launch launch;

  AnyField in(handle tensor, int components = 1) { return input(tensor, components * launch.grid.points()); }

  AnyField out(handle tensor, int components = 0) {
    const Index size = std::max(components, 1) * launch.grid.points();
    return tensor.is_none() ? new_output(launch.grid.ndim, components, launch.grid.ndim, size)
                            : output(tensor, size);
  }

  AnyField out_number(handle tensor) {
    return tensor.is_none() ? new_output(launch.grid.ndim, 0, 0, 1) : output(tensor, 1);
  }

  Step step(handle alpha, handle dt, handle potential, Index steps) {
    const Step step{parameter(alpha), parameter(dt), decode_potential(potential)};
    require(0 <= steps && steps < Index(1) << 48, "steps must be at least 0 and below 2**48");
    for (Index m = 0; m < (step.alpha.values ? members : 1); ++m)
      require(step.alpha[m] >= 0 && launch.grid.stiffness(step.alpha[m]) <= 1e24,
              "alpha, which for a step is dt * eps**2, must be at least 0 and at most 1e24 * spacing**2");
    return step;
  }

  // Calls `kernel(Kernels<T>)` for the call's precision, without the GIL.
  template <class Kernel>
  object run(Kernel kernel) const {
    if (members == 0) return result;
    try {
      py::gil_scoped_release no_gil;
      bytes == sizeof(float) ? kernel(Kernels<float>{}) : kernel(Kernels<double>{});
    } catch (const Interrupted&) {
      throw py::error_already_set();
    }
    deliver();
    return result;
  }
};

object laplacian(handle out, handle u, handle grid) {
  if (declines(out, u)) return py::none();
  Call call(decode_grid(grid), u);
  const AnyField from = call.in(u), to = call.out(out);
  return call.run([&](auto k) { k.laplacian(call.launch, from, to); });
}

object gradient(handle out, handle u, handle grid, int lean) {
  if (declines(out, u)) return py::none();
  Call call(decode_grid(grid), u);
  const AnyField from = call.in(u), to = call.out(out, call.launch.grid.ndim);
  return call.run([&](auto k) { k.gradient(call.launch, from, to, lean); });
}

object divergence(handle out, handle v, handle grid) {
  if (out.is_none()) return py::none();
  Call call(decode_grid(grid), out);
  const AnyField from = call.in(v, call.launch.grid.ndim), to = call.out(out);
  return call.run([&](auto k) { k.divergence(call.launch, from, to); });
}

object energy(handle out, handle u, handle kappa, handle grid, handle code) {
  if (declines(out, u, kappa)) return py::none();
  Call call(decode_grid(grid), u);
  const AnyField from = call.in(u), to = call.out_number(out);
  const Parameter kappas = call.parameter(kappa);
  const Potential potential = decode_potential(code);
  return call.run([&](auto k) { k.energy(call.launch, from, to, kappas, potential); });
}

object energy_gradient(handle out, handle u, handle weight, handle kappa, handle grid, handle code) {
  if (declines(out, u, weight, kappa)) return py::none();
  Call call(decode_grid(grid), u);
  const AnyField from = call.in(u), to = call.out(out);
  const Parameter weights = call.parameter(weight), kappas = call.parameter(kappa);
  const Potential potential = decode_potential(code);
  return call.run([&](auto k) { k.energy_gradient(call.launch, from, to, weights, kappas, potential); });
}

object energy_hessian(handle out, handle u, handle v, handle weight, handle kappa, handle grid, handle code) {
  if (declines(out, u, v, weight, kappa)) return py::none();
  Call call(decode_grid(grid), u);
  const AnyField at = call.in(u), along = call.in(v), to = call.out(out);
  const Parameter weights = call.parameter(weight), kappas = call.parameter(kappa);
  const Potential potential = decode_potential(code);
  return call.run([&](auto k) { k.energy_hessian(call.launch, at, along, to, weights, kappas, potential); });
}

object resolvent(handle out, handle u, handle alpha, handle grid, bool by_fft) {
  if (declines(out, u, alpha)) return py::none();
  Call call(decode_grid(grid), u);
  if (by_fft && call.launch.grid.squeezed().ndim == 1) return py::none();  // transforms run across lines
  const AnyField from = call.in(u), to = call.out(out);
  Step step = call.step(alpha, py::float_(0.0), py::tuple(), 1);
  step.force_transform = by_fft;
  return call.run([&](auto k) { k.imex(call.launch, from, to, step, 1); });
}

object imex(handle out, handle u, handle alpha, handle dt, handle grid, handle potential, Index steps) {
  if (declines(out, u, alpha, dt)) return py::none();
  Call call(decode_grid(grid), u);
  const AnyField from = call.in(u), to = call.out(out);
  const Step step = call.step(alpha, dt, potential, steps);
  if (steps == 0) return call.result.attr("copy_")(u);
  return call.run([&](auto k) { k.imex(call.launch, from, to, step, steps); });
}

// The result is the field's cotangent and the sums for the parameters.
object imex_adjoint(object out, handle u, handle cotangent, handle alpha, handle dt, handle grid,
                    handle potential, Index steps, bool by_parameters) {
  if (out.is_none()) return out;
  const py::tuple results = out;
  Call call(decode_grid(grid), u);
  const AnyField start = call.in(u), from = call.in(cotangent), to = call.out(results[0]);
  const Step step = call.step(alpha, dt, potential, steps);
  require(double(steps) * double(call.launch.grid.points()) < 0x1p48, "so many states cannot be held");
  double* const sums = by_parameters ? call.doubles(results[1], 2) : nullptr;
  if (steps == 0)
    results[0].attr("copy_")(cotangent), results[1].attr("zero_")();
  else
    call.run([&](auto k) { k.imex_adjoint(call.launch, start, from, to, sums, step, steps); });
  return out;
}

object tridiagonal(handle out, handle lower, handle diagonal, handle upper, handle rhs, bool cyclic) {
  if (declines(out, lower, diagonal, upper, rhs)) return py::none();
  const Index n = rhs.attr("size")(-1).cast<Index>();
  require(n > 0, "a system must have an unknown");
  Call call({1, {{n, cyclic ? Boundary::periodic : Boundary::dirichlet}}}, rhs);
  const AnyField a = call.in(lower), b = call.in(diagonal), c = call.in(upper), d = call.in(rhs),
                 x = call.out(out);
  return call.run([&](auto k) {
    require(k.tridiagonal(call.launch, a, b, c, d, x), "lower, diagonal and upper make a singular matrix");
  });
}

}  // namespace
}  // namespace acfast

PYBIND11_MODULE(kernels, module) {
  using namespace acfast;
  torch();
  module.def("laplacian", laplacian);
  module.def("gradient", gradient);
  module.def("divergence", divergence);
  module.def("energy", energy);
  module.def("energy_gradient", energy_gradient);
  module.def("energy_hessian", energy_hessian);
  module.def("resolvent", resolvent);
  module.def("imex", imex);
  module.def("imex_adjoint", imex_adjoint);
  module.def("tridiagonal", tridiagonal);
}
