// The kernels of the time steppers as Python functions.
#include "call.h"
#include "step_kernels.h"

namespace acfast {
namespace {

// From `Program.code` in acfast/solvers/programs.py: the start, whether it is an adjoint, and then for each
// stage and last for the error, the state, the slope, the points, the number of terms and those terms. It may
// refer to so many `vectors` and `weights`.
Program decode_program(py::handle sequence, Index vectors, Index weights) {
  const Numbers code(sequence);
  int i = 0;
  const auto next = [&](double least, double end) {
    const double number = i < code.size() ? code[i++] : end;
    require(least <= number && number < end, "a program does not fit its tensors");
    return number;
  };
  const auto vector = [&](double least) { return int(next(least, double(vectors))); };
  for (Program program{vector(0), next(0, 2) > 0, 0, {}, {}};;) {
    Stage stage{vector(-1), vector(-1), -1, {}};
    stage.points = vector(program.adjoint && stage.slope >= 0 ? 0 : -1);
    stage.change.terms = int(next(0, Combination::max_terms + 1));
    for (int t = 0; t < stage.change.terms; ++t)
      stage.change.term[t] = {int(next(-1, double(weights))), vector(0), next(-1e9, 1e9)};
    const bool last = stage.result() < 0;
    require(last ? program.stages > 0 : program.stages < Program::max_stages, "a program has 1 to 10 stages");
    if (last) return program.error = stage.change, program;
    program.stage[program.stages++] = stage;
  }
}

// From the shape of a stack of weights.
Folding decode_folding(py::handle weights, const Grid& grid) {
  const py::tuple shape = torch().size.call(weights);
  require(int(shape.size()) == 2 + grid.ndim, "weights must have the axes of their grid");
  Folding folding;
  for (int a = 0; a < grid.ndim; ++a) {
    const Index n = folding.size[a] = grid.axis[a].size;
    const Index kept = folding.kept[a] = shape[shape.size() - 1 - a].cast<Index>();
    require(kept == n || (a > 0 && kept == n / 2 + 1), "weights must cover an axis, or its first half");
  }
  return folding;
}

// From `ChebyshevTableau.recurrence`: the first coefficient, and four for each later stage.
Recurrence decode_recurrence(py::handle sequence, double h) {
  const Numbers code(sequence);
  const int stages = 1 + code.size() / 4;
  require(code.size() % 4 == 1 && 2 <= stages && stages <= Recurrence::max_stages,
          "a recurrence has 2 to 64 stages");
  Recurrence step{stages, h, code[0], {}};
  for (int j = 2, i = 1; j <= stages; ++j, i += 4)
    step.row[j] = {code[i], code[i + 1], code[i + 2], code[i + 3]};
  return step;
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
  return call.run([&]<class T>(Kernels<T>) {
    StepKernels<T>::runge_kutta(call.launch, program, {x, w, f, numbers, floor, folding}, F);
  });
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
  return call.run([&]<class T>(Kernels<T>) {
    StepKernels<T>::explicit_stages(call.launch, step, {state}, {x, {}, {}, numbers, floor}, mobilities,
                                    kappas, F);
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
  return call.run([&]<class T>(Kernels<T>) {
    StepKernels<T>::exponentials(call.launch, from, to, h, Exponentials(h * fastest));
  });
}

}  // namespace

void bind_steps(py::module_& module) {
  module.def("runge_kutta", runge_kutta);
  module.def("explicit_stages", explicit_stages);
  module.def("exponentials", exponentials);
}

}  // namespace acfast
