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

// A method or property of tensors, or a function of torch, looked up once.
class Entry {
 public:
  Entry(py::handle owner, const char* name) : entry_(py::object(owner.attr(name)).release().ptr()) {}

  py::object call(PyObject* const* arguments, std::size_t count) const {
    return checked(PyObject_Vectorcall(entry_, arguments, count, nullptr));
  }
  py::object call(py::handle tensor = {}) const { return call(&tensor.ptr(), tensor ? 1 : 0); }
  bool holds(py::handle tensor = {}) const { return call(tensor).ptr() == Py_True; }
  Index integer(py::handle tensor = {}) const { return PyLong_AsLongLong(call(tensor).ptr()); }

  // For a property.
  bool is_set(py::handle tensor) const {
    return checked(Py_TYPE(entry_)->tp_descr_get(entry_, tensor.ptr(), nullptr)).ptr() == Py_True;
  }

 private:
  PyObject* entry_;
};

struct Torch {
  py::handle module = py::module_::import("torch").release();
  py::handle tensor = py::object(module.attr("Tensor")).release();
  Entry get_num_threads{module, "get_num_threads"}, is_grad_enabled{module, "is_grad_enabled"};
  Entry data_ptr{tensor, "data_ptr"}, numel{tensor, "numel"}, element_size{tensor, "element_size"};
  Entry size{tensor, "size"}, stride{tensor, "stride"}, is_contiguous{tensor, "is_contiguous"};
  Entry is_cpu{tensor, "is_cpu"}, is_cuda{tensor, "is_cuda"}, is_neg{tensor, "is_neg"},
      requires_grad{tensor, "requires_grad"};
  Entry contiguous{tensor, "contiguous"}, new_empty{tensor, "new_empty"}, item{tensor, "item"};
};

// First called when the module is imported.
inline const Torch& torch() {
  static const Torch api;
  return api;
}

}  // namespace acfast
