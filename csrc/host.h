// What a kernel may ask of torch while it runs.
#pragma once

#include <vector>

#include "kernels.h"
#include "torch_api.h"

namespace acfast {

class TorchHost final : public Host {
 public:
  // `model` is a field of the call, which has the right device and dtype.
  TorchHost(py::handle model, Index members) : model_(model), members_(members) {}

  bool interrupted() override {
    py::gil_scoped_acquire gil;
    return PyErr_CheckSignals() != 0;
  }

  Stream stream() override {
    py::gil_scoped_acquire gil;
    if (torch().is_cpu.is_set(model_)) return {};
    const py::object stream = torch().module.attr("cuda").attr("current_stream")(model_.attr("device"));
    return {stream.attr("device_index").cast<int>(),
            reinterpret_cast<void*>(stream.attr("cuda_stream").cast<std::uintptr_t>())};
  }

  void* scratch(Index bytes) override {
    py::gil_scoped_acquire gil;
    return address(
        kept_.emplace_back(model_.attr("new_empty")(bytes, py::arg("dtype") = torch().module.attr("uint8"))));
  }

  void* fft_input(const Grid& grid) override {
    py::gil_scoped_acquire gil;
    if (field_) return address(field_);
    py::list shape;
    shape.append(members_);
    for (int a = grid.ndim - 1; a >= 0; --a) shape.append(grid.axis[a].size);
    return address(field_ = model_.attr("new_empty")(shape));
  }

  const void* fft() override {
    py::gil_scoped_acquire gil;
    result_ = py::none();  // lets torch reuse its memory
    return address(result_ = transform("rfftn", field_, "backward"));
  }

  void* inverse_fft_input() override {
    py::gil_scoped_acquire gil;
    if (spectrum_) return address(spectrum_);
    py::list shape(torch().size.call(field_));
    const std::size_t last = shape.size() - 1;
    shape[last] = shape[last].cast<Index>() / 2 + 1;
    const py::object complex = field_.attr("dtype").attr("to_complex")();
    return address(spectrum_ = field_.attr("new_empty")(shape, py::arg("dtype") = complex));
  }

  const void* inverse_fft() override {
    py::gil_scoped_acquire gil;
    result_ = py::none();
    return address(result_ = transform("irfftn", spectrum_, "forward"));
  }

 private:
  static void* address(py::handle tensor) {
    return reinterpret_cast<void*>(torch().data_ptr.integer(tensor));
  }

  // Over the grid's axes, which are the last ones. `norm` is the one that leaves this direction unscaled.
  py::object transform(const char* name, py::handle input, const char* norm) const {
    const py::object shape = torch().size.call(field_)[py::slice(1, 4, 1)];
    return torch().contiguous.call(
        torch().module.attr("fft").attr(name)(input, shape, py::arg("norm") = norm));
  }

  py::handle model_;
  Index members_;
  std::vector<py::object> kept_;
  py::object field_, result_, spectrum_;
};

}  // namespace acfast
