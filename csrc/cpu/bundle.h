// A bundle of lines along one axis, brought into the lanes to be transformed, with modes in their natural
// order.
#pragma once

#include <limits>

#include "cpu/buffer.h"
#include "cpu/transform.h"
#include "cpu/transpose.h"

namespace acfast::cpu {

enum class Space { points, modes };

inline Space other(Space space) { return space == Space::points ? Space::modes : Space::points; }

template <class T>
class Bundle {
 public:
  static constexpr int lanes = Transform<T>::lanes;
  using V = Pack<T, lanes>;

  Bundle() = default;
  Bundle(const Transform<T>& transform, Index length)
      : transform_(&transform),
        length_(length),
        rows_(storage_.reserve(length * lanes + transform.scratch_size())) {}

  // `count` lines that lie along memory, `stride` apart.
  void load_lines(const T* first, Index stride, Index count, Space space) {
    gather<T, lanes>(lines_at(first, stride, count), length_, rows(space));
  }
  void store_lines(T* first, Index stride, Index count, Space space) {
    scatter<T, lanes>(lines_at(first, stride, count), length_, rows(space));
  }

  // `count` lines that lie side by side, with their points `stride` apart. The next bundle follows them.
  void load_columns(const T* first, Index stride, int count, Space space) {
    const auto row = rows(space);
    if (count < lanes) std::fill_n(rows_, length_ * lanes, T(0));
    for (Index i = 0, n = length_; i < n; ++i, first += stride) {
      __builtin_prefetch(first + 2 * lanes - 1, 1, 2);
      count == lanes ? V::load(first).store(row(i)) : void(std::copy_n(first, count, row(i)));
    }
  }
  void store_columns(T* first, Index stride, int count, Space space) {
    const auto row = rows(space);
    for (Index i = 0, n = length_; i < n; ++i, first += stride)
      count == lanes ? V::load(row(i)).store(first) : void(std::copy_n(row(i), count, first));
  }

  // Orthonormal, times the root of the length.
  void transform(Space to) {
    T* const scratch = rows_ + length_ * lanes;
    to == Space::modes ? transform_->forward(rows_, scratch) : transform_->inverse(rows_, scratch);
  }

  template <class Function>
  ACFAST_INLINE void map(Function function) {
    for (T *row = rows_, *const end = row + length_ * lanes; row != end; row += lanes)
      function(V::load(row)).store(row);
  }

  // Lines are transformed in pairs, and share their round-off. Between members of a batch, that would drown a
  // small one. So this scales each line to a size of 1, or to zeros if it is not finite, and returns the
  // sizes.
  V normalise() {
    V even(0), odd(length_ % 2 ? abs(V::load(rows_ + (length_ - 1) * lanes)) : V(0));
    for (Index i = 0; i + 1 < length_; i += 2)
      even = even + abs(V::load(rows_ + i * lanes)), odd = odd + abs(V::load(rows_ + (i + 1) * lanes));
    const V size = even + odd, smallest(std::numeric_limits<T>::min());
    const V factor = select(size < smallest, V(0), T(1) / size);
    const auto finite = size < V(std::numeric_limits<T>::max());
    map([=](V x) ACFAST_LAMBDA { return select(finite, x * factor, V(0)); });
    return size;
  }

 private:
  ACFAST_INLINE auto rows(Space space) const {
    return [rows = rows_, row_of = space == Space::points ? transform_->row_of() : transform_->row_of_mode()](
               Index i) ACFAST_LAMBDA { return rows + row_of[i] * lanes; };
  }

  const Transform<T>* transform_ = nullptr;
  Index length_ = 0;
  Buffer<T> storage_;
  T* rows_ = nullptr;
};

}  // namespace acfast::cpu
