// The kernels of the explicit time steppers as Python functions. They are no operators: they work in place on
// stacks of the shape (items, members, ...), return nothing, and raise if they cannot take their arguments.
//
// `model` is one of the vectors. `measures` is None or has the shape (members, 8). It and all other numbers
// that are not fields are C-contiguous float64 NumPy arrays.
#include "call.h"
#include "host_array.h"
#include "step_kernels.h"

namespace acfast {
namespace {

// The kernel reads and writes a tensor's memory, past autograd.
handle plain(handle tensor) {
  require(need_of(tensor) == Need::nothing,
          "a step takes plain tensors on the device of its kernels, which need no gradient");
  return tensor;
}

StepLengths decode_lengths(const HostArray& h, Index members) {
  require(h.has_shape({members}) || h.has_shape({1}), "h must hold one step, or one for each member");
  return {at_least_zero(h.data(), h.size(), "h"), h.size() > 1};
}

// From `Program.code` in acfast/solvers/programs.py: the start, whether it is an adjoint, and then for each
// stage and each estimate the state, N, the points, the number of terms and those terms. It may refer to so
// many `vectors` and `weights`.
Program decode_program(const HostArray& code, Index vectors, Index weights) {
  const double *number = code.data(), *const end = number + code.size();
  const auto next = [&](double least, double beyond) {
    const double x = number < end ? *number++ : beyond;
    require(least <= x && x < beyond, "a program does not fit its tensors");
    return x;
  };
  const auto vector = [&, beyond = double(std::min<Index>(vectors, 1 << 30))](double least) {
    return int(next(least, beyond));
  };
  const auto read = [&](Combination& sum) {
    sum.terms = int(next(0, Combination::max_terms + 1));
    for (int t = 0; t < sum.terms; ++t)
      sum.term[t] = {Index(next(-1, double(weights))), vector(0), next(-1e9, 1e9)};
  };
  Program program;
  program.start = vector(0), program.adjoint = next(0, 2) > 0;
  for (int estimates = 0; estimates < Program::estimates;) {
    const int state = vector(-1), nonlinear = vector(-1);
    const int points = vector(program.adjoint && nonlinear >= 0 ? 0 : -1);
    const bool is_stage = state >= 0 || nonlinear >= 0;
    require(is_stage ? estimates == 0 && program.stages < Program::max_stages : program.stages > 0,
            "a program has 1 to 10 stages, and then three estimates");
    if (is_stage) {
      Stage& stage = program.stage[program.stages++];
      stage.state = state, stage.nonlinear = nonlinear, stage.points = points;
      read(stage.sum);
    } else {
      read(program.estimate[estimates++]);
    }
  }
  require(number == end, "a program ends with its three estimates");
  return program;
}

// From the shape of a stack of weights.
Folding decode_folding(handle weights, const Grid& grid) {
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

void require_room_for_exponentials(const AnyStack& weights, const AnyStack& rates, StepLengths h) {
  require(rates.items == 2 && weights.items == exponential_weight_count,
          "two rates give seven exponential weights");
  require(weights.member_stride > 0 || (rates.member_stride == 0 && h.stride == 0),
          "weights must have a row for each member, if h or the rates do");
}

// Whether a member that rests has nothing to give but its pair of vectors.
bool allows_rest(const Program& program, Index vectors) {
  return (program.start == 0 || program.start == 2) && vectors >= 4 &&
         std::all_of(program.stage, program.stage + program.stages,
                     [](const Stage& s) { return s.points < 0; });
}

// `h` may be None, and then no member rests. Without `rates` the weights are used as they are. `forcing` may
// be None.
void runge_kutta(handle measures, handle model, handle vectors, handle weights, handle rates, handle h,
                 handle made_for, handle forcing, handle grid, handle potential, handle code) {
  Call call(decode_grid(grid), model);
  if (call.members == 0) return;
  const Index points = call.launch.grid.points();
  const Folding folding = decode_folding(plain(weights), call.launch.grid);
  plain(model);
  const AnyStack x = call.stack(plain(vectors), points, false),
                 w = call.stack(weights, folding.modes(), true),
                 r = rates.is_none() ? AnyStack{} : call.stack(plain(rates), folding.modes(), true),
                 f = forcing.is_none() ? AnyStack{} : call.stack(plain(forcing), points, true);
  const Program program = decode_program(HostArray(code, "program"), x.items, w.items);
  require(f.items <= 1 || f.items == program.stages, "there must be one forcing, or one for each stage");

  static constexpr double any_length = 1;
  const HostArray given(h, "h"), cached(made_for, "made_for", HostArray::write),
      report(measures, "measures", HostArray::write);
  const StepLengths lengths = given ? decode_lengths(given, call.members) : StepLengths{&any_length, 0};
  require(std::count(given.data(), given.data() + given.size(), 0.0) == 0 || allows_rest(program, x.items),
          "members can rest only in a program that starts from vector 0 or 2 of four, and keeps no points");
  if (!rates.is_none()) {
    require(given && cached.has_shape({given.size()}), "rates need h, and a made_for of the same shape");
    require_room_for_exponentials(w, r, lengths);
  }
  require(!report || program.last().state >= 0, "a program with measures must keep its last stage");
  Measures* const out = report ? report.measures(call.members) : nullptr;
  const Potential F = decode_potential(potential);
  call.run([&]<class T>(Kernels<T>) {
    StepKernels<T>::runge_kutta(call.launch, program, {x, w, f, folding}, {r, cached.data()}, lengths, F,
                                out);
  });
}

// Here `model` is one of the weights, or anything else with their dtype and device.
void exponentials(handle weights, handle model, handle rates, handle h) {
  const py::tuple shape = torch().size.call(plain(weights));
  require(shape.size() >= 2 && torch().numel.integer(weights) > 0,
          "weights must have the shape (7, members, ...)");
  const Index modes = torch().numel.integer(weights) / shape[0].cast<Index>() / shape[1].cast<Index>();
  require(torch().element_size.integer(plain(model)) == torch().element_size.integer(weights),
          "the model must have the dtype of the weights");
  const object first = weights[py::int_(0)];
  Call call({1, {{modes}}}, first);
  const AnyStack w = call.stack(weights, modes, false), r = call.stack(plain(rates), modes, true);
  const HostArray given(h, "h");
  const StepLengths lengths = decode_lengths(given, call.members);
  require_room_for_exponentials(w, r, lengths);
  call.run([&]<class T>(Kernels<T>) { StepKernels<T>::exponentials(call.launch, r, w, lengths); });
}

// Row s of `table` starts with the coefficients for s stages.
std::vector<ChebyshevStep> decode_steps(StepLengths h, const HostArray& stages, const HostArray& table,
                                        Index members) {
  const Index most = table.rows() - 1, row = 4 * most + 1;
  require(most <= ChebyshevStep::max_stages && table.has_shape({most + 1, row}),
          "table must have the shape (most + 1, 4 * most + 1), for at most 512 stages");
  const double* const counts = stages.for_each(members);
  std::vector<ChebyshevStep> steps(members);
  for (Index m = 0; m < members; ++m) {
    if (h[m] == 0) continue;
    const double s = counts[m];
    require(2 <= s && s <= double(most) && s == int(s),
            "stages must be whole numbers from 2 to the table's most");
    steps[m] = {int(s), h[m], table.data() + int(s) * row};
  }
  return steps;
}

// `state` is the vector that holds u.
void chebyshev_step(handle measures, handle model, handle vectors, handle h, handle stages, handle table,
                    handle mobility, handle kappa, handle grid, handle potential, bool conserved, int state) {
  Call call(decode_grid(grid), model);
  if (call.members == 0) return;
  plain(model);
  const AnyStack x = call.stack(plain(vectors), call.launch.grid.points(), false);
  require(x.items >= ChebyshevVectors::count && (state == 0 || state == 2),
          "a Chebyshev step takes six vectors, and starts from vector 0 or 2");
  const HostArray lengths(h, "h"), coefficients(table, "table"),
      report(measures, "measures", HostArray::write);
  const std::vector<ChebyshevStep> steps = decode_steps(
      decode_lengths(lengths, call.members), HostArray(stages, "stages"), coefficients, call.members);
  Measures* const out = report ? report.measures(call.members) : nullptr;
  const GradientFlow flow{call.parameter(plain(mobility)), call.parameter(plain(kappa)),
                          decode_potential(potential), conserved};
  call.run([&]<class T>(Kernels<T>) {
    StepKernels<T>::chebyshev_step(call.launch, steps, x, {state}, flow, out);
  });
}

}  // namespace

void bind_steps(py::module_& module) {
  module.def("runge_kutta", runge_kutta);
  module.def("exponentials", exponentials);
  module.def("chebyshev_step", chebyshev_step);
}

}  // namespace acfast
