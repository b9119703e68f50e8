// The kernels as Python functions. Each takes a result to fill, unless it is to make one, then its operator's
// arguments, and returns the result. `need` says beforehand whether they can take those arguments as they
// are.
#include "call.h"
#include "entry.h"

namespace acfast {
namespace {

// The most that any of the arguments needs of torch, as a number.
object need(Arguments arguments) {
  Need most = Need::nothing;
  for (PyObject* argument : arguments) most = std::max(most, need_of(argument));
  return py::int_(int(most));
}

object laplacian(handle out, handle u, handle grid) {
  Call call(decode_grid(grid), u);
  const AnyField from = call.in(u), to = call.out(out);
  return call.run([&](auto k) { k.laplacian(call.launch, from, to); });
}

object gradient(handle out, handle u, handle grid, Index bias) {
  require(-1 <= bias && bias <= 1, "the stencil bias must be -1, 0 or 1");
  Call call(decode_grid(grid), u);
  const AnyField from = call.in(u), to = call.out(out, call.launch.grid.ndim);
  return call.run([&](auto k) { k.gradient(call.launch, from, to, int(bias)); });
}

object divergence(handle out, handle v, handle grid) {
  Call call(decode_grid(grid), v, true);
  const AnyField from = call.in(v, call.launch.grid.ndim), to = call.out(out);
  return call.run([&](auto k) { k.divergence(call.launch, from, to); });
}

object energy(handle out, handle u, handle kappa, handle grid, handle code) {
  Call call(decode_grid(grid), u);
  const AnyField from = call.in(u), to = call.out_numbers(out);
  const Parameter kappas = call.parameter(kappa);
  const Potential potential = decode_potential(code);
  return call.run([&](auto k) { k.energy(call.launch, from, to, kappas, potential); });
}

object energy_gradient(handle out, handle u, handle weight, handle kappa, handle grid, handle code) {
  Call call(decode_grid(grid), u);
  const AnyField from = call.in(u), to = call.out(out);
  const Parameter weights = call.parameter(weight), kappas = call.parameter(kappa);
  const Potential potential = decode_potential(code);
  return call.run([&](auto k) { k.energy_gradient(call.launch, from, to, weights, kappas, potential); });
}

object energy_hessian(handle out, handle u, handle v, handle weight, handle kappa, handle grid, handle code) {
  Call call(decode_grid(grid), u);
  const AnyField at = call.in(u), along = call.in(v), to = call.out(out);
  const Parameter weights = call.parameter(weight), kappas = call.parameter(kappa);
  const Potential potential = decode_potential(code);
  return call.run([&](auto k) { k.energy_hessian(call.launch, at, along, to, weights, kappas, potential); });
}

object resolvent(handle out, handle u, handle alpha, handle grid, bool by_fft) {
  Call call(decode_grid(grid), u);
  const AnyField from = call.in(u), to = call.out(out);
  ImexEuler step = call.imex_euler(alpha, py::float_(0.0), py::tuple(), 1);
  step.force_transform = by_fft;
  return call.run([&](auto k) { k.imex(call.launch, from, to, step, 1); });
}

object imex(handle out, handle u, handle alpha, handle dt, handle grid, handle potential, Index steps) {
  Call call(decode_grid(grid), u);
  const AnyField from = call.in(u), to = call.out(out);
  const ImexEuler step = call.imex_euler(alpha, dt, potential, steps);
  if (steps == 0) return call.result.attr("copy_")(u);
  return call.run([&](auto k) { k.imex(call.launch, from, to, step, steps); }, steps);
}

// The result is the field's cotangent and the sums for the parameters.
object imex_adjoint(object out, handle u, handle cotangent, handle alpha, handle dt, handle grid,
                    handle potential, Index steps, bool by_parameters) {
  const py::tuple given = out.is_none() ? py::tuple(py::make_tuple(out, out)) : py::tuple(out);
  Call call(decode_grid(grid), u);
  const AnyField start = call.in(u), from = call.in(cotangent), sums = call.out_numbers(given[1], 2);
  const object second = call.result;
  const AnyField to = call.out(given[0]);
  const ImexEuler step = call.imex_euler(alpha, dt, potential, steps);
  require(double(steps) * double(call.launch.grid.points()) < 0x1p48, "so many states cannot be held");
  if (steps == 0) return py::make_tuple(call.result.attr("copy_")(cotangent), second.attr("zero_")());
  const auto kernel = [&](auto k) {
    k.imex_adjoint(call.launch, start, from, to, sums, step, steps, by_parameters);
  };
  return py::make_tuple(call.run(kernel, steps), second);
}

object tridiagonal(handle out, handle lower, handle diagonal, handle upper, handle rhs, bool cyclic) {
  const Index n = rhs.attr("size")(-1).cast<Index>();
  require(n > 0, "a system must have an unknown");
  Call call({1, {{n, cyclic ? Boundary::periodic : Boundary::dirichlet}}}, rhs);
  const AnyField a = call.in(lower), b = call.in(diagonal), c = call.in(upper), d = call.in(rhs),
                 x = call.out(out);
  return call.run([&](auto k) {
    require(k.tridiagonal(call.launch, a, b, c, d, x), "lower, diagonal and upper make a singular matrix");
  });
}

object transform(handle out, handle u, handle grid, bool inverse) {
  Call call(decode_grid(grid), u);
  const AnyField from = call.in(u), to = call.out(out);
  return call.run([&](auto k) { k.transform(call.launch, from, to, inverse); });
}

}  // namespace
}  // namespace acfast

PYBIND11_MODULE(kernels, module) {
  using namespace acfast;
  torch();
  define<need>(module, "need");
  define<laplacian>(module, "laplacian");
  define<gradient>(module, "gradient");
  define<divergence>(module, "divergence");
  define<energy>(module, "energy");
  define<energy_gradient>(module, "energy_gradient");
  define<energy_hessian>(module, "energy_hessian");
  define<resolvent>(module, "resolvent");
  define<imex>(module, "imex");
  define<imex_adjoint>(module, "imex_adjoint");
  define<tridiagonal>(module, "tridiagonal");
  define<transform>(module, "transform");
  bind_steps(module);
  bind_lines(module);
}
