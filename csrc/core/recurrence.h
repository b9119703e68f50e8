// The 1D resolvent as two first-order recurrences.
//
// With the shift S, the matrix I - r (S - 2 + S⁻¹) factors into (1 - ρS)(1 - ρS⁻¹) / g², where
// g = 2 / (1 + √(1 + 4r)) and ρ = 1 - g. So the solution z for a right-hand side x is
//
//     y[i] = ρ y[i-1] + g x[i]        going out
//     z[i] = ρ z[i+1] + g y[i]        coming back
//
// This is the Thomas algorithm with its pivots at their common limit. Either direction may be "out".
// The boundary enters only through the two starting values, y[-1] and z[n].
#pragma once

#include "core/grid.h"

namespace acfast {

// Past this r, ρ is too near 1 to be held well, and a float32 recurrence stalls. A stiff one runs in float64.
constexpr double stiff_above = 64;

// One point of either recurrence, from the smaller of ρ and g, in a form that keeps a constant exactly.
template <class V, bool Stiff>
struct Filter {
  V weight;  // g if stiff, else ρ

  ACFAST_INLINE V operator()(V previous, V x) const {
    return Stiff ? previous + weight * (x - previous) : x + weight * (previous - x);
  }
};

template <class V>
ACFAST_INLINE V gain(V r) {
  return 2.0 / (1.0 + sqrt(1.0 + 4.0 * r));
}

// ρ, without the cancellation in 1 - g.
template <class V>
ACFAST_INLINE V decay(V r) {
  const V g = gain(r);
  return r * g * g;
}

// How many points it takes for ρᵏ to fall below `tolerance`, or `limit` if that is fewer.
inline Index reach(double r, double tolerance, Index limit) {
  const double points = std::log(tolerance) / std::log1p(-gain(r));
  return points < double(limit - 1) ? Index(points) + 1 : limit;
}

// 1 - ρⁿ, by squaring, to full precision also when it is tiny.
template <class V>
ACFAST_INLINE V fade(V g, Index n) {
  V result(0.0);
  for (; n > 0; n /= 2, g = g * (2.0 - g))
    if (n % 2) result = result + g * (1.0 - result);
  return result;
}

// The values with which the two recurrences enter a stretch of a line: y[-1] and z[n].
template <class V>
struct Inflow {
  V out, back;
};

// All that the rest of a line needs to know of a stretch of n points: how outflow depends on inflow.
template <class V>
struct Stretch {
  V pass;       // ρⁿ: what is left of an inflow at the other end
  V echo;       // what y[-1] adds to z[0]
  V out, back;  // y[n-1] and z[0] when nothing flows in

  ACFAST_INLINE V last_out(V in) const { return out + pass * in; }
  ACFAST_INLINE V first_back(const Inflow<V>& in) const { return back + echo * in.out + pass * in.back; }

  // This stretch with the outflow that follows from y[n-1] and z[0] for the inflow `guess` at both ends.
  ACFAST_INLINE Stretch with_outflow(V last_y, V first_z, V guess) const {
    return {pass, echo, last_y - pass * guess, first_z - (echo + pass) * guess};
  }

  // This stretch, followed by `next`.
  ACFAST_INLINE Stretch then(const Stretch& next) const {
    return {pass * next.pass, echo + pass * pass * next.echo, next.last_out(out),
            back + pass * (next.back + next.echo * out)};
  }
};

// The constants of a stretch or line of given length.
template <class V>
struct Length {
  V g, faded;  // faded = 1 - ρⁿ
  V over_faded, over_two_less_g, over_two_less_faded;

  Length() = default;
  ACFAST_INLINE Length(V g, V faded)
      : g(g),
        faded(faded),
        over_faded(1.0 / faded),
        over_two_less_g(1.0 / (2.0 - g)),
        over_two_less_faded(1.0 / (2.0 - faded)) {}

  ACFAST_INLINE V pass() const { return 1.0 - faded; }
  ACFAST_INLINE V echo() const { return (1.0 - g) * faded * (2.0 - faded) * over_two_less_g; }

  // The inflow that makes a whole line obey the ghost rule, when "out" leads away from the side `start`.
  ACFAST_INLINE Inflow<V> close(const Stretch<V>& line, const Axis& axis, Side start) const {
    if (axis.periodic()) {  // y[-1] = y[n-1] and z[n] = z[0]
      const V out = line.out * over_faded;
      return {out, (line.back + line.echo * out) * over_faded};
    }
    const V over_round_trip = over_faded * over_two_less_faded;  // 1 / (1 - ρ²ⁿ)
    if (axis.sign() > 0) {                                       // y[-1] = z[0] and z[n] = y[n-1]
      const V out = (2.0 - g) * (line.back + line.pass * line.out) * over_round_trip;
      return {out, line.last_out(out)};
    }
    // g y[-1] = near - (1 + ρ) z[0] and (1 + ρ) z[n] = far - g y[n-1]
    const double near = axis.offset(start), far = axis.offset(opposite(start));
    const V out = (near - (2.0 - g) * line.back + line.pass * (g * line.out - far)) * over_round_trip;
    return {out, (far - g * line.last_out(out)) * over_two_less_g};
  }
};

// Gives each piece of a line its inflow. `for_pieces(from, visit)` calls `visit(stretch, inflow.out,
// inflow.back)` on the pieces in order, going away from the side `from`.
template <class ForPieces>
ACFAST_INLINE void join_pieces(const Length<double>& line, const Axis& axis, Side start,
                               ForPieces for_pieces) {
  Stretch<double> whole{1, 0, 0, 0};
  for_pieces(start, [&](const Stretch<double>& piece, double&, double&) { whole = whole.then(piece); });
  Inflow<double> flow = line.close(whole, axis, start);
  for_pieces(start, [&](const Stretch<double>& piece, double& out, double&) {
    flow.out = piece.last_out(out = flow.out);
  });
  for_pieces(opposite(start), [&](const Stretch<double>& piece, double& out, double& back) {
    flow.back = piece.first_back({out, back = flow.back});
  });
}

}  // namespace acfast
