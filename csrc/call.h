// One call of a kernel from Python: its tensors, its grid and its threads.
#pragma once

#include <optional>

#include "arguments.h"
#include "host.h"
#include "potential_code.h"

namespace acfast {

using py::handle, py::object;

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

  ImexEuler imex_euler(handle alpha, handle dt, handle potential, Index steps) {
    const ImexEuler step{parameter(alpha), parameter(dt), decode_potential(potential)};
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

// These add the functions of step_bindings.cpp and of line_bindings.cpp.
void bind_steps(py::module_&);
void bind_lines(py::module_&);

}  // namespace acfast
