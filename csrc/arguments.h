// From the Python arguments of an operator to those of a kernel. Whatever steers a kernel is checked here.
#pragma once

#include <stdexcept>
#include <string>
#include <vector>

#include "kernels.h"
#include "torch_api.h"

namespace acfast {

inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

inline void require_of(const char* name, bool condition, const char* rule) {
  if (!condition) throw std::invalid_argument(std::string(name) + " must be " + rule);
}

// A short list or tuple of numbers.
class Numbers {
 public:
  explicit Numbers(py::handle sequence) : sequence_(sequence.ptr()) {
    require(PyTuple_Check(sequence_) || PyList_Check(sequence_), "a code must be a list of numbers");
  }
  int size() const { return int(std::min<Py_ssize_t>(PySequence_Fast_GET_SIZE(sequence_), 1000)); }
  double operator[](int i) const {
    const double value = PyFloat_AsDouble(PySequence_Fast_GET_ITEM(sequence_, i));
    if (value == -1 && PyErr_Occurred()) throw py::error_already_set();
    return value;
  }

 private:
  PyObject* sequence_;
};

// From `Grid.code`: size, boundary, spacing and the two wall values of each axis, outermost first.
inline Grid decode_grid(py::handle sequence) {
  const Numbers code(sequence);
  const char* const invalid = "grid must be the code of a Grid";
  Grid grid{code.size() / 5, {}};
  require(code.size() % 5 == 0 && 1 <= grid.ndim && grid.ndim <= 3, invalid);
  double points = 1;
  for (int a = 0; a < grid.ndim; ++a) {
    const int i = (grid.ndim - 1 - a) * 5;
    const double size = code[i], boundary = code[i + 1], spacing = code[i + 2], low = code[i + 3],
                 high = code[i + 4];
    const bool plain = (boundary == double(Boundary::periodic) || boundary == double(Boundary::neumann)) &&
                       low == 0 && high == 0;
    require(size >= 1 && (points *= size) <= 0x1p40 && spacing > 0 &&
                (plain || boundary == double(Boundary::dirichlet)),
            invalid);
    grid.axis[a] = {Index(size), Boundary(int(boundary)), 1 / spacing, {low, high}};
  }
  return grid;
}

struct AnyStack {
  Index address = 0, items = 0, item_stride = 0, member_stride = 0;

  template <class T>
  operator Stack<T>() const {
    return {reinterpret_cast<T*>(address), items, item_stride, member_stride};
  }
};

// Becomes a field of either precision.
struct AnyField {
  Index address, stride;

  template <class T>
  operator Field<T>() const {
    return {reinterpret_cast<T*>(address), stride};
  }
};

inline bool is_tensor(py::handle value) {
  return PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject*>(torch().tensor.ptr()));
}

// What an argument needs of torch, from least to most. acfast/backend.py has the same numbers.
enum class Need { nothing, gradient, dispatcher };

inline Need need_of(py::handle value) {
  if (!is_tensor(value)) return Need::nothing;
  const Torch& t = torch();
  if (!py::type::handle_of(value).is(t.tensor) ||
      !(takes_cuda_tensors ? t.is_cuda : t.is_cpu).is_set(value) || t.is_neg.holds(value))
    return Need::dispatcher;
  try {
    if (t.data_ptr.integer(value) == 0) return Need::dispatcher;
  } catch (const py::error_already_set&) {
    return Need::dispatcher;  // a wrapper or a sparse tensor
  }
  return t.requires_grad.is_set(value) && t.is_grad_enabled.holds() ? Need::gradient : Need::nothing;
}

// The tensors of one call. Any copy that is made of one lives as long as this does.
class Tensors {
 public:
  // `model` has the call's dtype, and `size` elements for each member.
  Tensors(py::handle model, Index size)
      : bytes(torch().element_size.integer(model)),
        members(torch().numel.integer(model) / size),
        model_(model) {
    require(bytes == sizeof(float) || bytes == sizeof(double), "fields must be float32 or float64");
  }

  const Index bytes, members;
  py::object result;

  AnyField input(py::handle tensor, Index size) {
    if (!tensor.is(model_)) verify(tensor, size, bytes);
    if (const Index stride = member_stride(tensor, size); stride >= 0)
      return {address(tensor, bytes), stride};
    return {address(copies_.emplace_back(torch().contiguous.call(tensor)), bytes), size};
  }

  // A given result. If its members are not packed, the kernel writes to a copy that `deliver` brings back.
  AnyField output(py::handle tensor, Index size) {
    verify(tensor, size, bytes);
    result = py::reinterpret_borrow<py::object>(tensor);
    if (const Index stride = member_stride(tensor, size); stride >= size)
      return {address(tensor, bytes), stride};
    stand_in_ = tensor.attr("new_empty")(torch().size.call(tensor));
    return {address(stand_in_, bytes), size};
  }

  // A new result. Its shape is the model's without the last `core` axes, then `components` unless that is 0,
  // then the model's last `kept` axes.
  AnyField new_output(int core, int components, int kept, Index size) {
    const py::object shape = torch().size.call(model_), count = py::int_(components);
    const Py_ssize_t ndim = PyTuple_GET_SIZE(shape.ptr()), batch = ndim - core;
    require(0 <= batch && batch <= 64, "a field must have the axes of its grid, and at most 64 more");
    PyObject* arguments[70];
    std::size_t n = 0;
    arguments[n++] = model_.ptr();
    for (Py_ssize_t d = 0; d < batch; ++d) arguments[n++] = PyTuple_GET_ITEM(shape.ptr(), d);
    if (components) arguments[n++] = count.ptr();
    for (Py_ssize_t d = ndim - kept; d < ndim; ++d) arguments[n++] = PyTuple_GET_ITEM(shape.ptr(), d);
    result = n > 1 ? torch().new_empty.call(arguments, n) : model_.attr("new_empty")(py::tuple());
    return {address(result, bytes), size};
  }

  // A packed tensor of shape (items, members, ...). If it is `shared`, it may have one member for all.
  AnyStack stack(py::handle tensor, Index size, bool shared) const {
    const py::tuple shape = torch().size.call(tensor);
    const Index items = shape[0].cast<Index>(), rows = shape[1].cast<Index>();
    require((rows == members || (shared && rows == 1)) && items > 0 &&
                torch().numel.integer(tensor) == items * rows * size &&
                torch().element_size.integer(tensor) == bytes && torch().is_contiguous.holds(tensor),
            "a stack of fields does not have the size, dtype or layout that its kernel expects");
    return {address(tensor, bytes), items, items > 1 ? rows * size : 0, rows > 1 ? size : 0};
  }

  void deliver() const {
    if (stand_in_) result.attr("copy_")(stand_in_);
  }

  Parameter parameter(py::handle value) {
    if (!is_tensor(value)) return {value.cast<double>()};
    if (torch().numel.integer(value) == 1 && torch().is_cpu.is_set(value))
      return {torch().item.call(value).cast<double>()};
    const bool single = torch().element_size.integer(value) == sizeof(float);
    const Index element_size = single ? sizeof(float) : sizeof(double);
    verify(value, 1, element_size);
    Index stride = member_stride(value, 1);
    if (stride < 0) value = copies_.emplace_back(torch().contiguous.call(value)), stride = 1;
    return {0, reinterpret_cast<const void*>(address(value, element_size)), stride, single};
  }

 private:
  void verify(py::handle tensor, Index size, Index element_size) const {
    require(torch().numel.integer(tensor) == members * size &&
                torch().element_size.integer(tensor) == element_size,
            "a tensor does not have the size or dtype that its operator expects");
  }

  Index address(py::handle tensor, Index alignment) const {
    const Index result = torch().data_ptr.integer(tensor);
    require(members == 0 || (result != 0 && result % alignment == 0), "a tensor has no aligned memory");
    return result;
  }

  // The distance between members of `size` elements, or -1 unless each is contiguous and they are evenly
  // spaced.
  static Index member_stride(py::handle tensor, Index size) {
    if (torch().is_contiguous.holds(tensor)) return size;
    const py::tuple shape = torch().size.call(tensor), strides = torch().stride.call(tensor);
    Index covered = 1, stride = -1;
    for (std::size_t d = shape.size(); d-- > 0;) {
      const Index length = shape[d].cast<Index>(), step = strides[d].cast<Index>();
      if (length == 1) continue;
      if (covered == size) stride = step;
      if (step != (stride < 0 ? covered : stride * (covered / size))) return -1;
      covered *= length;
    }
    return stride;
  }

  py::handle model_;
  py::object stand_in_;
  std::vector<py::object> copies_;
};

}  // namespace acfast
