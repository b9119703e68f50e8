// A bundle of lines along one axis, brought into the lanes to be transformed, with modes in their natural
// order.
#pragma once

#include "cpu/buffer.h"
#include "cpu/lone_line.h"
#include "cpu/transform.h"
#include "cpu/transpose.h"

namespace acfast::cpu {

// `count` lines, `apart` from each other, whose entries are `stride` apart.
template <class T>
struct LineSet {
  const T* first;
  Index stride, apart, count;
};

// The ways in which lines can lie in memory. Each moves `run` consecutive entries of all its lines at once.
namespace layout {

template <class T>
using Point = typename Transform<T>::Point;

// A full bundle side by side, with its points `stride` apart. The next bundle follows it.
template <class T>
struct Columns {
  static constexpr int run = 1;
  T* first;
  Index stride;

  ACFAST_INLINE explicit Columns(const LineSet<T>& set)
      : first(const_cast<T*>(set.first)), stride(set.stride) {}
  ACFAST_INLINE void get(Index i, Point<T>* x) const {
    const T* const row = first + i * stride;
    __builtin_prefetch(row + 4 * width<T> - 1, 1, 2);
    x->re = Pack<T>::load(row), x->im = Pack<T>::load(row + width<T>);
  }
  ACFAST_INLINE void put(Index i, const Point<T>* x) const {
    x->re.store(first + i * stride), x->im.store(first + i * stride + width<T>);
  }
};

// Fewer than that. The other lanes are zero.
template <class T>
struct SomeColumns {
  static constexpr int run = 1;
  T* first;
  Index stride, apart;
  int count;

  ACFAST_INLINE explicit SomeColumns(const LineSet<T>& set)
      : first(const_cast<T*>(set.first)), stride(set.stride), apart(set.apart), count(int(set.count)) {}
  ACFAST_INLINE void get(Index i, Point<T>* x) const {
    *x = {0, 0};
    for (int lane = 0; lane < count; ++lane) reinterpret_cast<T*>(x)[lane] = first[i * stride + lane * apart];
  }
  ACFAST_INLINE void put(Index i, const Point<T>* x) const {
    for (int lane = 0; lane < count; ++lane)
      first[i * stride + lane * apart] = reinterpret_cast<const T*>(x)[lane];
  }
};

// Lines that lie along memory. Spare lanes repeat the last, unless the lines are to fill only the real parts.
template <class T, bool Both>
struct Rows {
  static constexpr int run = chunk<T>, W = width<T>, filled = Both ? 2 * W : W;
  T* line[2 * W];

  ACFAST_INLINE explicit Rows(const LineSet<T>& set) {
    ACFAST_UNROLL
    for (int lane = 0; lane < 2 * W; ++lane)
      line[lane] = lines_at(const_cast<T*>(set.first), set.apart, set.count)(lane);
  }
  ACFAST_INLINE void get(Index i, Point<T>* x) const {
    load_block(line, i, [&](int k, Register<T> r) ACFAST_LAMBDA { x[k].re.part[0] = r; });
    if (!Both)
      for (int k = 0; k < run; ++k) x[k].im = 0;
    if (Both) load_block(line + W, i, [&](int k, Register<T> r) ACFAST_LAMBDA { x[k].im.part[0] = r; });
  }
  ACFAST_INLINE void put(Index i, const Point<T>* x) const {
    store_block(line, i, [&](int k) ACFAST_LAMBDA { return x[k].re.part[0]; });
    if (Both) store_block(line + W, i, [&](int k) ACFAST_LAMBDA { return x[k].im.part[0]; });
  }
};

template <class T>
struct OneRow {
  static constexpr int run = 1;
  T* line;

  ACFAST_INLINE explicit OneRow(const LineSet<T>& set) : line(const_cast<T*>(set.first)) {}
  ACFAST_INLINE void get(Index i, Point<T>* x) const { *x = {line[i], 0}; }
  ACFAST_INLINE void put(Index i, const Point<T>* x) const { line[i] = x->re.part[0][0]; }
};

}  // namespace layout

// How the lines along an axis are transformed: side by side, one in each lane, or one at a time.
template <class T>
struct AxisPlan {
  Index length = 0;
  std::shared_ptr<const Transform<T>> side_by_side;
  std::shared_ptr<const LoneLine<T>> lone;

  AxisPlan() = default;
  // For `count` lines at hand, which are `contiguous` if each lies along memory.
  AxisPlan(const Axis& axis, Index count, bool contiguous) : length(axis.size) {
    if (LoneLine<T>::suits(length, count, contiguous))
      lone = cached_plan<LoneLine<T>>(axis);
    else
      side_by_side = Transform<T>::along(axis);
  }

  // The most lines in a bundle.
  Index capacity() const { return lone ? 1 : Transform<T>::lanes; }
};

// Between `load` and `store` it holds points or modes, in an order of its own. In the place of modes it may
// hold the FFT's frequencies, so that a `map` of those has to be a scaling.
template <class T>
class Bundle {
  using Point = layout::Point<T>;

 public:
  static constexpr int lanes = Transform<T>::lanes;
  using V = Pack<T, lanes>;
  using Lines = LineSet<T>;

  Bundle() = default;
  explicit Bundle(const AxisPlan<T>& plan)
      : transform_(plan.side_by_side.get()),
        lone_(plan.lone.get()),
        length_(plan.length),
        capacity_(plan.capacity()),
        size_(round_up(length_ * capacity_, lanes)),
        rows_(storage_.reserve(size_ + (lone_ ? lone_->scratch_size() : transform_->scratch_size()))),
        scratch_(rows_ + size_) {}

  Index capacity() const { return capacity_; }

  void load(const Lines& lines, Space space) {
    if (lone_) return copy_line(lines.first, lines.stride, rows_, 1), pad();
    move<true>(lines, space);
  }
  void store(const Lines& lines, Space space) {
    if (lone_) return copy_line(rows_, 1, const_cast<T*>(lines.first), lines.stride);
    move<false>(lines, space);
  }

  // Of lines side by side, for a caller who converts between these and modes.
  Point* frequencies() { return reinterpret_cast<Point*>(rows_); }

  // Orthonormal, times the root of the length.
  void transform(Space to) {
    if (lone_) return lone_->transform(rows_, to, scratch_), pad();
    to == Space::modes ? transform_->to_frequencies(rows_, scratch_)
                       : transform_->from_frequencies(rows_, scratch_);
  }

  template <class Visit>
  ACFAST_INLINE void for_each(Visit visit) const {
    for (const T *row = rows_, *const end = row + size_; row != end; row += lanes) visit(V::load(row));
  }

  template <class Function>
  ACFAST_INLINE void map(Function function) {
    for (T *row = rows_, *const end = row + size_; row != end; row += lanes)
      function(V::load(row)).store(row);
  }

  // The same for a `function` of its own points and those of `others`.
  template <class Function>
  ACFAST_INLINE void map(const Lines& others, Function function) {
    T* const own = std::exchange(rows_, spare_.reserve(size_));
    load(others, Space::points);
    const T* const other = std::exchange(rows_, own);
    for (Index i = 0; i < size_; i += lanes) function(V::load(own + i), V::load(other + i)).store(own + i);
  }

 private:
  auto rows_of_points() const {
    return [rows = rows_, row_of = transform_->row_of()](Index i) { return rows + row_of[i] * lanes; };
  }

  void copy_line(const T* from, Index from_stride, T* to, Index to_stride) const {
    if (from_stride == 1 && to_stride == 1) return void(std::copy_n(from, length_, to));
    for (Index i = 0, n = length_; i < n; ++i) to[i * to_stride] = from[i * from_stride];
  }

  // The lanes beyond the end of a lone line repeat its last entry.
  void pad() { std::fill(rows_ + length_, rows_ + size_, rows_[length_ - 1]); }

  template <bool Load>
  void move(const Lines& lines, Space space) {
    using namespace layout;
    if (lines.apart == 1 && lines.count == lanes) return move_as<Load, Columns<T>>(lines, space);
    if (lines.stride == 1 && lines.count == 1) return move_as<Load, OneRow<T>>(lines, space);
    if (lines.stride == 1 && length_ >= 2 * chunk<T>)
      return lines.count > width<T> ? move_as<Load, Rows<T, true>>(lines, space)
                                    : move_as<Load, Rows<T, false>>(lines, space);
    move_as<Load, SomeColumns<T>>(lines, space);
  }

  // The last run steps back, if it has to, over entries that were moved already.
  template <bool Load, class Layout>
  ACFAST_NOINLINE void move_as(const Lines& lines, Space space) {
    const Layout memory(lines);
    constexpr int run = Layout::run;
    const Index n = length_;
    Point* const x = reinterpret_cast<Point*>(rows_);
    Point low[run], high[run];
    if constexpr (!Load && run > 1)
      if (space == Space::points)
        return scatter<T, Layout::filled>([&](int lane) ACFAST_LAMBDA { return memory.line[lane]; }, n,
                                          rows_of_points());
    if (space == Space::points) {
      const Index* const row_of = transform_->row_of();
      for (Index next = 0; next < n; next += run) {
        const Index i = std::min(next, n - run);
        if (Load) memory.get(i, low);
        ACFAST_UNROLL
        for (int j = 0; j < run; ++j) Load ? x[row_of[i + j]] = low[j] : low[j] = x[row_of[i + j]];
        if (!Load) memory.put(i, low);
      }
      return;
    }
    const auto* const pairs = transform_->pairs();
    if (Load) memory.get(0, low), x[pairs->first] = low[0];
    if (!Load) std::fill_n(low, run, x[pairs->first]), memory.put(0, low);
    for (Index next = 1; next <= n / 2; next += run) {
      const Index k = std::min(next, n / 2 + 1 - run), mirror = n - k - (run - 1);
      if (Load) memory.get(k, low), memory.get(mirror, high);
      ACFAST_UNROLL
      for (int j = 0; j < run; ++j) {
        const auto pair = pairs[k + j];
        Point &p = low[j], &q = high[run - 1 - j];
        if (Load) pair.to_frequencies(p, q), x[pair.first] = p, x[pair.second] = q;
        if (!Load) p = x[pair.first], q = x[pair.second], pair.to_modes(p, q);
      }
      if (!Load) memory.put(k, low), memory.put(mirror, high);
    }
  }

  const Transform<T>* transform_ = nullptr;
  const LoneLine<T>* lone_ = nullptr;
  Index length_ = 0, capacity_ = 0, size_ = 0;
  Buffer<T> storage_, spare_;
  T *rows_ = nullptr, *scratch_ = nullptr;
};

}  // namespace acfast::cpu
