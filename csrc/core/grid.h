// The grid, and the one ghost rule under every stencil and solve.
#pragma once

#include <type_traits>

#include "core/number.h"

namespace acfast {

enum class Boundary { periodic, neumann, dirichlet };
enum Side { low, high };

ACFAST_INLINE Side opposite(Side side) { return side == low ? high : low; }

// A point inside the grid, and the sign with which a point outside repeats it.
struct Image {
  Index index;
  int sign;
};

// The ghost beyond either end is `sign() * u[source(side)] + offset(side)`.
struct Axis {
  Index size = 1;
  Boundary boundary = Boundary::periodic;
  double inverse_spacing = 1;
  double wall[2] = {0, 0};  // Dirichlet values; zero on other axes

  ACFAST_INLINE bool periodic() const { return boundary == Boundary::periodic; }
  ACFAST_INLINE int sign() const { return boundary == Boundary::dirichlet ? -1 : 1; }
  ACFAST_INLINE double offset(Side side) const { return 2 * wall[side]; }
  ACFAST_INLINE Index edge(Side side) const { return side == low ? 0 : size - 1; }
  ACFAST_INLINE Index source(Side side) const { return periodic() ? size - 1 - edge(side) : edge(side); }

  // The ghost rule without its offset, applied as often as it takes to bring `i` inside.
  ACFAST_INLINE Image image(Index i) const {
    if (0 <= i && i < size) return {i, 1};
    const Index period = periodic() ? size : 2 * size, j = (i % period + period) % period;
    return j < size ? Image{j, 1} : Image{period - 1 - j, sign()};
  }

  // Mode k of the axis's Fourier, cosine or sine transform has this many half waves h. Minus the second
  // difference multiplies it by 4 sin²(πh / 2n).
  ACFAST_INLINE Index half_waves(Index k) const {
    return periodic() ? 2 * (2 * k < size ? k : size - k) : sign() > 0 ? k : size - k;
  }

  // In units of π. Mode k is √2 Re(exp(-iθ) X) for this θ, where X is frequency k of the FFT of the points.
  // On a periodic axis that is Hartley's transform. Between walls the FFT takes the even points forwards,
  // then the odd ones backwards, and times `sign()` (Makhoul, 1980).
  ACFAST_INLINE double mode_angle(Index k) const {
    return periodic() || k == 0 ? 0.25 : double(k) / double(2 * size);
  }

  // r = α / dx², the weight of this axis's second difference in αΔ.
  ACFAST_INLINE double stiffness(double alpha) const { return alpha * inverse_spacing * inverse_spacing; }

  // The same axis with zero on Dirichlet walls, which makes Δ linear.
  Axis homogeneous() const { return {size, boundary, inverse_spacing}; }
};

// The neighbour on one side of point i, inside the grid or a ghost, in a form that needs no branch.
template <class T>
struct Neighbour {
  Index step;
  T sign = 1, offset = 0;

  Neighbour() = default;
  ACFAST_INLINE Neighbour(const Axis& axis, Index i, Side side) : step(side == low ? -1 : 1) {
    if (i == axis.edge(side))
      step = axis.source(side) - i, sign = T(axis.sign()), offset = T(axis.offset(side));
  }

  // Its value, from that of the point `step` away.
  template <class V>
  ACFAST_INLINE V from(V source) const {
    return sign * source + offset;
  }
  ACFAST_INLINE T operator()(const T* point) const { return from(point[step]); }
};

// Axes are listed innermost first, so axis 0 is contiguous. Those past `ndim` have one point.
struct Grid {
  int ndim = 1;
  Axis axis[3];

  ACFAST_INLINE Index points() const { return axis[0].size * axis[1].size * axis[2].size; }

  ACFAST_INLINE double cell_volume() const {
    return 1 / (axis[0].inverse_spacing * axis[1].inverse_spacing * axis[2].inverse_spacing);
  }

  // Σr over the axes. The eigenvalues of I - αΔ lie between 1 and 1 + 4Σr.
  ACFAST_INLINE double stiffness(double alpha) const {
    double sum = 0;
    for (int a = 0; a < ndim; ++a) sum += axis[a].stiffness(alpha);
    return sum;
  }

  Grid homogeneous() const {
    return {ndim, {axis[0].homogeneous(), axis[1].homogeneous(), axis[2].homogeneous()}};
  }

  // The same Laplacian on fewer axes: a single point that is its own ghost adds nothing.
  Grid squeezed() const {
    Grid result{0, {}};
    for (int a = 0; a < ndim; ++a)
      if (axis[a].size > 1 || axis[a].sign() < 0) result.axis[result.ndim++] = axis[a];
    if (result.ndim == 0) result.ndim = 1;
    return result;
  }
};

// Calls `use` with the grid's dimension as a compile-time constant.
template <class Use>
void with_dimension(const Grid& grid, Use use) {
  if (grid.ndim == 1) return use(std::integral_constant<int, 1>{});
  if (grid.ndim == 2) return use(std::integral_constant<int, 2>{});
  use(std::integral_constant<int, 3>{});
}

}  // namespace acfast
