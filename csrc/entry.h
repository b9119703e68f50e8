// Makes a C++ function callable from Python, with positional arguments only. The dispatcher of pybind11 would
// take longer than a kernel on a short line does.
#pragma once

#include <span>
#include <stdexcept>

#include "torch_api.h"

namespace acfast {

// A function takes these as they come, or each as a parameter of its own.
using Arguments = std::span<PyObject* const>;

namespace detail {

inline py::object unpack(py::object (*function)(Arguments), Arguments arguments) {
  return function(arguments);
}

// The first may be left out, and is None then.
template <class... Parameters>
py::object unpack(py::object (*function)(Parameters...), Arguments arguments) {
  const std::size_t omitted = sizeof...(Parameters) - arguments.size();
  if (omitted > 1) throw py::type_error("a kernel got too few or too many arguments");
  return [&]<std::size_t... I>(std::index_sequence<I...>) {
    return function(py::cast<Parameters>(py::handle(I < omitted ? Py_None : arguments[I - omitted]))...);
  }(std::index_sequence_for<Parameters...>{});
}

template <auto Function>
PyObject* enter(PyObject*, PyObject* const* arguments, Py_ssize_t count) {
  try {
    return unpack(Function, {arguments, std::size_t(count)}).release().ptr();
  } catch (py::error_already_set& error) {
    error.restore();
  } catch (const py::builtin_exception& error) {
    error.set_error();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::logic_error& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

}  // namespace detail

template <auto Function>
void define(py::module_& module, const char* name) {
  const auto untyped = reinterpret_cast<void (*)()>(detail::enter<Function>);
  static PyMethodDef table[] = {{name, reinterpret_cast<PyCFunction>(untyped), METH_FASTCALL, nullptr}, {}};
  if (PyModule_AddFunctions(module.ptr(), table) < 0) throw py::error_already_set();
}

}  // namespace acfast
