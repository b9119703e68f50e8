// The little of torch that the bindings use, reached through Python. Nothing links against torch, so one
// build serves every version of it.
#pragma once

#include <pybind11/pybind11.h>

#include "core/number.h"

namespace acfast {

namespace py = pybind11;

inline py::object checked(PyObject* result) {
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

// An attribute of tensors. An interned name is several times quicker to look up than a C string.
class Attribute {
 public:
  explicit Attribute(const char* name) : name_(PyUnicode_InternFromString(name)) {}

  bool is_set(py::handle tensor) const {
    return checked(PyObject_GetAttr(tensor.ptr(), name_)).ptr() == Py_True;
  }
  py::object call(py::handle tensor) const { return checked(PyObject_CallMethodNoArgs(tensor.ptr(), name_)); }
  bool holds(py::handle tensor) const { return call(tensor).ptr() == Py_True; }
  Index integer(py::handle tensor) const { return PyLong_AsLongLong(call(tensor).ptr()); }

  // `arguments` starts with the tensor.
  py::object call(PyObject* const* arguments, std::size_t count) const {
    return checked(PyObject_VectorcallMethod(name_, arguments, count, nullptr));
  }

 private:
  PyObject* name_;
};

struct Torch {
  py::handle module = py::module_::import("torch").release();
  py::handle tensor_type = py::object(module.attr("Tensor")).release();
  Attribute get_num_threads{"get_num_threads"}, is_grad_enabled{"is_grad_enabled"};
  Attribute data_ptr{"data_ptr"}, numel{"numel"}, element_size{"element_size"}, size{"size"},
      stride{"stride"};
  Attribute is_cpu{"is_cpu"}, is_neg{"is_neg"}, is_contiguous{"is_contiguous"},
      requires_grad{"requires_grad"};
  Attribute contiguous{"contiguous"}, new_empty{"new_empty"}, item{"item"};
};

// First called when the module is imported.
inline const Torch& torch() {
  static const Torch api;
  return api;
}

}  // namespace acfast
