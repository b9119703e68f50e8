// The kernels as Python functions. Each takes a result to fill, then its operator's arguments, and returns
// the result, or None if it does not cover the call.
//
// Given None to fill, it makes the result itself, which is the quickest way in. But it returns None instead
// if the call has to go through torch's dispatcher, and False if it only has to be recorded for autograd.
#include <optional>

#include "arguments.h"
#include "host.h"

namespace acfast {
namespace {

using py::handle, py::object;

template <class... Values>
object refusal(handle out, Values... values) {
  const Need need = out.is_none() ? std::max({need_of(values)...}) : Need::nothing;
  return need == Need::nothing ? object() : need == Need::gradient ? object(py::bool_(false)) : py::none();
}

class Call : public Tensors {
  TorchHost host_;
  int core_;  // the model's axes after its batch

 public:
  // `model` is a field, or a vector field.
  Call(const Grid& grid, handle model, bool vector = false)
      : Tensors(model, grid.points() * (vector ? grid.ndim : 1)),
        host_(model, members),
        core_(grid.ndim + vector),
        launch{grid, members, int(torch().get_num_threads.integer()), host_} {}

  const Launch launch;

  AnyField in(handle tensor, int components = 1) { return input(tensor, components * launch.grid.points()); }

  // A field, or `components` of them.
  AnyField out(handle tensor, int components = 0) {
    const Index size = std::max(components, 1) * launch.grid.points();
    return tensor.is_none() ? new_output(core_, components, launch.grid.ndim, size) : output(tensor, size);
  }

  // A number for each member, or `components` of them.
  AnyField out_numbers(handle tensor, int components = 0) {
    const Index size = std::max(components, 1);
    return tensor.is_none() ? new_output(core_, components, 0, size) : output(tensor, size);
  }

  Step step(handle alpha, handle dt, handle potential, Index steps) {
    const Step step{parameter(alpha), parameter(dt), decode_potential(potential)};
    require(0 <= steps && steps < Index(1) << 48, "steps must be at least 0 and below 2**48");
    // Values on a GPU are not waited for. A wrong one gives NaNs there, and steers nothing.
    for (Index m = 0; m < (!step.alpha.values ? 1 : takes_cuda_tensors ? 0 : members); ++m)
      require(step.alpha[m] >= 0 && launch.grid.stiffness(step.alpha[m]) <= 1e24,
              "alpha, which for a step is dt * eps**2, must be at least 0 and at most 1e24 * spacing**2");
    return step;
  }

  // Calls `kernel(Kernels<T>)` for the call's precision, without the GIL unless it is over in a moment.
  template <class Kernel>
  object run(Kernel kernel, Index passes = 1) const {
    if (members == 0) return result;
    try {
      std::optional<py::gil_scoped_release> no_gil;
      if (passes > 1 || members * launch.grid.points() > 1024) no_gil.emplace();
      bytes == sizeof(float) ? kernel(Kernels<float>{}) : kernel(Kernels<double>{});
    } catch (const Interrupted&) {
      throw py::error_already_set();
    }
    deliver();
    return result;
  }
};

object laplacian(handle out, handle u, handle grid) {
  if (object reply = refusal(out, u)) return reply;
  Call call(decode_grid(grid), u);
  const AnyField from = call.in(u), to = call.out(out);
  return call.run([&](auto k) { k.laplacian(call.launch, from, to); });
}

object gradient(handle out, handle u, handle grid, Index lean) {
  if (object reply = refusal(out, u)) return reply;
  require(-1 <= lean && lean <= 1, "lean must be -1, 0 or 1");
  Call call(decode_grid(grid), u);
  const AnyField from = call.in(u), to = call.out(out, call.launch.grid.ndim);
  return call.run([&](auto k) { k.gradient(call.launch, from, to, int(lean)); });
}

object divergence(handle out, handle v, handle grid) {
  if (object reply = refusal(out, v)) return reply;
  Call call(decode_grid(grid), v, true);
  const AnyField from = call.in(v, call.launch.grid.ndim), to = call.out(out);
  return call.run([&](auto k) { k.divergence(call.launch, from, to); });
}

object energy(handle out, handle u, handle kappa, handle grid, handle code) {
  if (object reply = refusal(out, u, kappa)) return reply;
  Call call(decode_grid(grid), u);
  const AnyField from = call.in(u), to = call.out_numbers(out);
  const Parameter kappas = call.parameter(kappa);
  const Potential potential = decode_potential(code);
  return call.run([&](auto k) { k.energy(call.launch, from, to, kappas, potential); });
}

object energy_gradient(handle out, handle u, handle weight, handle kappa, handle grid, handle code) {
  if (object reply = refusal(out, u, weight, kappa)) return reply;
  Call call(decode_grid(grid), u);
  const AnyField from = call.in(u), to = call.out(out);
  const Parameter weights = call.parameter(weight), kappas = call.parameter(kappa);
  const Potential potential = decode_potential(code);
  return call.run([&](auto k) { k.energy_gradient(call.launch, from, to, weights, kappas, potential); });
}

object energy_hessian(handle out, handle u, handle v, handle weight, handle kappa, handle grid, handle code) {
  if (object reply = refusal(out, u, v, weight, kappa)) return reply;
  Call call(decode_grid(grid), u);
  const AnyField at = call.in(u), along = call.in(v), to = call.out(out);
  const Parameter weights = call.parameter(weight), kappas = call.parameter(kappa);
  const Potential potential = decode_potential(code);
  return call.run([&](auto k) { k.energy_hessian(call.launch, at, along, to, weights, kappas, potential); });
}

object resolvent(handle out, handle u, handle alpha, handle grid, bool by_fft) {
  if (object reply = refusal(out, u, alpha)) return reply;
  Call call(decode_grid(grid), u);
  if (by_fft && call.launch.grid.squeezed().ndim == 1) return py::none();  // transforms run across lines
  const AnyField from = call.in(u), to = call.out(out);
  Step step = call.step(alpha, py::float_(0.0), py::tuple(), 1);
  step.force_transform = by_fft;
  return call.run([&](auto k) { k.imex(call.launch, from, to, step, 1); });
}

object imex(handle out, handle u, handle alpha, handle dt, handle grid, handle potential, Index steps) {
  if (object reply = refusal(out, u, alpha, dt)) return reply;
  Call call(decode_grid(grid), u);
  const AnyField from = call.in(u), to = call.out(out);
  const Step step = call.step(alpha, dt, potential, steps);
  if (steps == 0) return call.result.attr("copy_")(u);
  return call.run([&](auto k) { k.imex(call.launch, from, to, step, steps); }, steps);
}

// The result is the field's cotangent and the sums for the parameters.
object imex_adjoint(object out, handle u, handle cotangent, handle alpha, handle dt, handle grid,
                    handle potential, Index steps, bool by_parameters) {
  if (object reply = refusal(out, u, cotangent, alpha, dt)) return reply;
  const py::tuple given = out.is_none() ? py::tuple(py::make_tuple(out, out)) : py::tuple(out);
  Call call(decode_grid(grid), u);
  const AnyField start = call.in(u), from = call.in(cotangent), sums = call.out_numbers(given[1], 2);
  const object second = call.result;
  const AnyField to = call.out(given[0]);
  const Step step = call.step(alpha, dt, potential, steps);
  require(double(steps) * double(call.launch.grid.points()) < 0x1p48, "so many states cannot be held");
  if (steps == 0) return py::make_tuple(call.result.attr("copy_")(cotangent), second.attr("zero_")());
  const auto kernel = [&](auto k) {
    k.imex_adjoint(call.launch, start, from, to, sums, step, steps, by_parameters);
  };
  return py::make_tuple(call.run(kernel, steps), second);
}

object tridiagonal(handle out, handle lower, handle diagonal, handle upper, handle rhs, bool cyclic) {
  if (object reply = refusal(out, lower, diagonal, upper, rhs)) return reply;
  const Index n = rhs.attr("size")(-1).cast<Index>();
  require(n > 0, "a system must have an unknown");
  Call call({1, {{n, cyclic ? Boundary::periodic : Boundary::dirichlet}}}, rhs);
  const AnyField a = call.in(lower), b = call.in(diagonal), c = call.in(upper), d = call.in(rhs),
                 x = call.out(out);
  return call.run([&](auto k) {
    require(k.tridiagonal(call.launch, a, b, c, d, x), "lower, diagonal and upper make a singular matrix");
  });
}

// The CPU's transforms run across lines, and keep no plan for a very long one.
bool leaves_to_torch(const Grid& grid) {
  return !takes_cuda_tensors && std::max({grid.axis[0].size, grid.axis[1].size, grid.axis[2].size}) > 1 << 15;
}

object transform(handle out, handle u, handle grid, bool inverse) {
  if (object reply = refusal(out, u)) return reply;
  Call call(decode_grid(grid), u);
  if (leaves_to_torch(call.launch.grid)) return py::none();
  const AnyField from = call.in(u), to = call.out(out);
  return call.run([&](auto k) { k.transform(call.launch, from, to, inverse); });
}

// The solver's own kernels are no operators. They work in place on stacks, and fill and return `errors`.
// `model` is one of the vectors, and `forcing` may be None.
object runge_kutta(handle out, handle errors, handle model, handle vectors, handle weights, handle forcing,
                   handle grid, handle potential, handle code, double floor) {
  if (refusal(out, errors, vectors, weights) || (!forcing.is_none() && refusal(out, forcing)))
    return py::none();
  Call call(decode_grid(grid), model);
  if (leaves_to_torch(call.launch.grid)) return py::none();
  const Index points = call.launch.grid.points();
  const Folding folding = decode_folding(weights, call.launch.grid);
  const AnyStack x = call.stack(vectors, points, false),
                 w = call.stack(weights, folding.kept[0] * folding.kept[1] * folding.kept[2], true),
                 f = forcing.is_none() ? AnyStack{} : call.stack(forcing, points, true);
  const Program program = decode_program(code, x.items, w.items);
  require(f.items <= 1 || f.items == program.stages, "there must be one forcing, or one for each stage");
  const Potential F = decode_potential(potential);
  double* const numbers = call.numbers(errors);
  call.result = py::reinterpret_borrow<object>(errors);
  return call.run(
      [&](auto k) { k.runge_kutta(call.launch, program, {x, w, f, numbers, floor, folding}, F); });
}

// `state` is the vector that holds u: 0 or 2.
object explicit_stages(handle out, handle errors, handle model, handle vectors, handle mobility, handle kappa,
                       handle grid, handle potential, handle code, double h, int state, double floor) {
  if (refusal(out, errors, vectors, mobility, kappa)) return py::none();
  Call call(decode_grid(grid), model);
  const AnyStack x = call.stack(vectors, call.launch.grid.points(), false);
  require(x.items == Pairs::vectors && (state == 0 || state == 2), "a step takes six vectors");
  const Recurrence step = decode_recurrence(code, h);
  const Parameter mobilities = call.parameter(mobility), kappas = call.parameter(kappa);
  const Potential F = decode_potential(potential);
  double* const numbers = call.numbers(errors);
  call.result = py::reinterpret_borrow<object>(errors);
  return call.run([&](auto k) {
    k.explicit_stages(call.launch, step, {state}, {x, {}, {}, numbers, floor}, mobilities, kappas, F);
  });
}

// Fills and returns `weights`. `model` is one of the `rates`, whose largest product is `fastest`.
object exponentials(handle out, handle weights, handle model, handle rates, double h, double fastest) {
  if (refusal(out, weights, rates)) return py::none();
  const Index points = torch().numel.integer(model) / std::max<Index>(Index(py::len(model)), 1);
  require(points > 0, "there must be a mode");
  Call call({1, {{points}}}, model);
  const AnyStack from = call.stack(rates, points, false), to = call.stack(weights, points, false);
  require(from.items == 2 && to.items == Exponentials::count && h * fastest < 1e300,
          "exponentials takes two rates and a finite step, and gives seven weights");
  call.result = py::reinterpret_borrow<object>(weights);
  return call.run([&](auto k) { k.exponentials(call.launch, from, to, h, Exponentials(h * fastest)); });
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
  module.def("transform", transform);
  module.def("runge_kutta", runge_kutta);
  module.def("explicit_stages", explicit_stages);
  module.def("exponentials", exponentials);
}
