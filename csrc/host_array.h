// The NumPy arrays that a kernel takes: all its numbers that are not fields.
#pragma once

#include <algorithm>
#include <string_view>

#include "arguments.h"
#include "core/measures.h"

namespace acfast {

// A view of an array of float64, which cannot be resized while this lives; or of nothing, for None.
class HostArray {
 public:
  enum Access { read = 0, write = PyBUF_WRITABLE };

  HostArray(py::handle array, const char* name, Access access = read) : name_(name) {
    if (array.is_none()) return;
    if (PyObject_GetBuffer(array.ptr(), &view_, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | access) == 0) {
      const bool aligned = reinterpret_cast<std::uintptr_t>(view_.buf) % alignof(double) == 0;
      if (aligned && std::string_view(view_.format) == "d") return;
      PyBuffer_Release(&view_);
    }
    PyErr_Clear();
    require_of(name, false,
               access == write ? "a writable, C-contiguous float64 NumPy array"
                               : "a C-contiguous float64 NumPy array");
  }
  HostArray(const HostArray&) = delete;
  ~HostArray() { PyBuffer_Release(&view_); }

  explicit operator bool() const { return view_.obj; }
  double* data() const { return static_cast<double*>(view_.buf); }
  Index size() const { return view_.len / Index(sizeof(double)); }
  Index rows() const { return view_.ndim > 0 ? view_.shape[0] : 0; }

  bool has_shape(std::initializer_list<Index> shape) const {
    return *this && std::equal(shape.begin(), shape.end(), view_.shape, view_.shape + view_.ndim);
  }

  double* for_each(Index members) const {
    require_of(name_, has_shape({members}), "of the shape (members,)");
    return data();
  }

  Measures* measures(Index members) const {
    require_of(name_, has_shape({members, sizeof(Measures) / sizeof(double)}), "of the shape (members, 8)");
    return reinterpret_cast<Measures*>(data());
  }

 private:
  const char* name_;
  Py_buffer view_{};
};

// Returns the `values`, of which there are `count`.
template <class Values>
Values at_least_zero(Values values, Index count, const char* name) {
  for (Index i = 0; i < count; ++i)
    require_of(name, values[i] >= 0 && std::isfinite(values[i]), "finite and at least 0");
  return values;
}

}  // namespace acfast
