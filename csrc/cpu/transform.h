// The real transform that makes one axis's second difference diagonal: Fourier, cosine or sine.
//
// Two real lines share a complex FFT of their own length, as its real and imaginary parts. `Axis::mode_angle`
// gives the modes in terms of that.
#pragma once

#include <memory>
#include <vector>

#include "core/grid.h"
#include "cpu/fft.h"

namespace acfast::cpu {

enum class Space { points, modes };

inline Space other(Space space) { return space == Space::points ? Space::modes : Space::points; }

// From a cache that belongs to the calling thread. The plans that have lain unused the longest make room.
template <class Plan>
std::shared_ptr<const Plan> cached_plan(const Axis& axis) {
  constexpr std::size_t most_plans = 8;
  thread_local std::vector<std::pair<Axis, std::shared_ptr<const Plan>>> cache;
  Index points = axis.size;
  for (auto entry = cache.begin(); entry != cache.end(); points += entry++->first.size) {
    if (entry->first.size != axis.size || entry->first.boundary != axis.boundary) continue;
    std::rotate(entry, entry + 1, cache.end());
    return cache.back().second;
  }
  if (axis.size > Plan::most_cached_points) return std::make_shared<const Plan>(axis);
  for (; cache.size() == most_plans || points > Plan::most_cached_points; cache.erase(cache.begin()))
    points -= cache.front().first.size;
  return cache.emplace_back(axis, std::make_shared<const Plan>(axis)).second;
}

// exp(iθ) / √2, for the angle θ of mode k.
template <class T>
Complex<T> mode_phase(const Axis& axis, Index k) {
  using std::numbers::pi, std::numbers::sqrt2;
  const double angle = axis.mode_angle(k);
  if (angle == 0.25) return {0.5, 0.5};  // where rounding would be felt in every mode alike
  return {T(std::cos(pi * angle) / sqrt2), T(std::sin(pi * angle) / sqrt2)};
}

template <class T>
class Transform {
 public:
  // It also serves as a pair of real numbers, one for each of its two lines.
  using Point = typename Fft<T>::Point;

  // Frequencies k and n - k, which hold the modes k and n - k of each line between them.
  struct Pair {
    Index first, second;  // their rows
    T cosine, sine;       // of the first one's angle, over √2

    // To twice the real and the imaginary part of each line's frequency k; and from those parts back.
    ACFAST_INLINE static void separate(Point& p, Point& q) {
      const Point real = p + q;
      q = {p.im - q.im, q.re - p.re}, p = real;
    }
    ACFAST_INLINE static void unite(Point& p, Point& q) {
      const Point real = p;
      p = real.plus_i(q), q = real.minus_i(q);
    }
    ACFAST_INLINE void turn(Point& p, Point& q) const {
      const Point real = p;
      p = real.scaled(cosine) + q.scaled(sine), q = real.scaled(sine) - q.scaled(cosine);
    }

    ACFAST_INLINE void to_modes(Point& p, Point& q) const { separate(p, q), turn(p, q); }
    ACFAST_INLINE void to_frequencies(Point& p, Point& q) const { turn(p, q), unite(p, q); }
  };

  // The data is a row of this many lanes for each point of the axis, with one line in each lane.
  static constexpr int lanes = 2 * width<T>;

  // For `cached_plan`. Its tables take 60 to 180 bytes for each point.
  static constexpr Index most_cached_points = 1 << 19;

  explicit Transform(const Axis&);

  static std::shared_ptr<const Transform> along(const Axis& axis) { return cached_plan<Transform>(axis); }

  // The row in which `forward` expects each point, and `inverse` leaves it.
  const Index* row_of() const { return row_of_.data(); }

  // For each k up to n / 2. A frequency that is its own partner is its mode already, and stays as it is.
  const Pair* pairs() const { return pairs_.data(); }

  // Of minus the second difference, for the mode that `forward` leaves in each row.
  const double* eigenvalues() const { return eigenvalues_.data(); }

  Index scratch_size() const { return fft_.scratch_size() * lanes; }

  // One after the other, these multiply the data by the length of the axis. Modes with the same eigenvalue
  // may come mixed.
  void forward(T* rows, T* scratch) const;
  void inverse(T* rows, T* scratch) const;

  // The same without the pairs, for a caller who converts those on their way from or to memory.
  void to_frequencies(T* rows, T* scratch) const;
  void from_frequencies(T* rows, T* scratch) const;

 private:
  void negate_odd_points(Point*) const;
  template <class Change>
  void for_each_pair(Point*, Change) const;

  Axis axis_;
  Fft<T> fft_;
  std::vector<Index> row_of_;
  std::vector<Pair> pairs_, by_row_;  // the second without frequencies that are their own partners
  std::vector<double> eigenvalues_;
};

}  // namespace acfast::cpu
