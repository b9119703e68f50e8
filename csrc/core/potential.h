// Bulk energy densities F(u), each times a constant factor.
#pragma once

#include "core/number.h"

namespace acfast {

// What the caller asks for. `AnyPotential` turns it into one of the formulas below.
struct Potential {
  enum class Form { flat, double_well, polynomial };
  static constexpr int max_terms = 17;

  Form form = Form::flat;
  int terms = 0;
  double term[max_terms] = {};  // a double well's two minima and its barrier, or coefficients from x⁰ up
  double temperature = 0;       // the weight of `mixing` in a polynomial

  // A polynomial is in x = (u - centre) / unit, so that terms neither cancel nor overflow a float.
  // The unit is a power of two, and so adds no round-off.
  double centre = 0, unit = 1;
};

// In each formula, constants have the type T. The factor has the type K: that too, or one T for each lane.

// F = 0.
struct Flat {
  template <class K>
  ACFAST_INLINE Flat times(K) const {
    return {};
  }
  template <class V>
  ACFAST_INLINE V value(V) const {
    return V(0);
  }
  template <class V>
  ACFAST_INLINE V plus_derivative(V sum, V) const {
    return sum;
  }
  template <class V>
  ACFAST_INLINE V second_derivative(V) const {
    return V(0);
  }
};

// F = k/4 (v² - w²)² with v = u - centre. Unlike its expansion, this does not cancel near the wells.
template <class T, class K = T>
struct DoubleWell {
  T centre, w2;
  K k;

  ACFAST_INLINE static DoubleWell from(const Potential& p) {
    const double w = (p.term[1] - p.term[0]) / 2;
    return {T(p.term[0] + w), T(w * w), T(4 * p.term[2] / (w * w * w * w))};
  }
  template <class Factor>
  ACFAST_INLINE DoubleWell<T, Factor> times(Factor factor) const {
    return {centre, w2, factor * k};
  }
  template <class V>
  ACFAST_INLINE V value(V u) const {
    const V v = u - centre, q = v * v - w2;
    return k * T(0.25) * q * q;
  }
  template <class V>
  ACFAST_INLINE V plus_derivative(V sum, V u) const {
    const V v = u - centre;
    return sum + (k * v) * (v * v - w2);
  }
  template <class V>
  ACFAST_INLINE V second_derivative(V u) const {
    const V v = u - centre;
    return k * (T(3) * v * v - w2);
  }
};

// [(1 + u) ln(1 + u) + (1 - u) ln(1 - u)] / 2, whose derivative is atanh u.
template <class V>
ACFAST_INLINE V mixing(V u) {
  const V size = abs(u), gap = V(1) - size;
  return V(2) * atanh(size / (V(2) + size)) - select(V(0) < abs(gap), gap * atanh(size), V(0));
}

template <class T>
struct Coefficients {
  int terms;
  bool is_shifted;  // whether x = scale u - shift differs from u
  T temperature, scale, shift;
  T of[3][Potential::max_terms];  // F, F' and F''

  ACFAST_INLINE explicit Coefficients(const Potential& p)
      : terms(p.terms),
        is_shifted(p.centre != 0 || p.unit != 1),
        temperature(T(p.temperature)),
        scale(T(1 / p.unit)),
        shift(T(p.centre / p.unit)) {
    const double per_unit = 1 / p.unit;
    for (int i = 0; i < terms; ++i) {
      const double first = p.term[i] * i * per_unit;
      of[0][i] = T(p.term[i]), of[1][i] = T(first), of[2][i] = T(first * (i - 1) * per_unit);
    }
  }
};

// F = k (Σ cᵢ xⁱ + θ mixing(u)). The second term is that of Flory and Huggins.
template <class T, class K = T>
struct Polynomial {
  const Coefficients<T>& c;
  K k;

  template <class Factor>
  ACFAST_INLINE Polynomial<T, Factor> times(Factor factor) const {
    return {c, factor * k};
  }
  template <class V>
  ACFAST_INLINE V value(V u) const {
    const V sum = horner(0, u);
    return k * (c.temperature == 0 ? sum : sum + c.temperature * mixing(u));
  }
  template <class V>
  ACFAST_INLINE V plus_derivative(V sum, V u) const {
    const V derivative = horner(1, u);
    return sum + k * (c.temperature == 0 ? derivative : derivative + c.temperature * atanh(u));
  }
  template <class V>
  ACFAST_INLINE V second_derivative(V u) const {
    const V sum = horner(2, u);
    return k * (c.temperature == 0 ? sum : sum + V(c.temperature) / ((T(1) + u) * (T(1) - u)));
  }

  template <class V>
  ACFAST_INLINE V horner(int order, V u) const {
    const V x = c.is_shifted ? u * c.scale - c.shift : u;
    V sum(c.terms > order ? c.of[order][c.terms - 1] : T(0));
    for (int i = c.terms - 2; i >= order; --i) sum = sum * x + c.of[order][i];
    return sum;
  }
};

// A potential of any form in the precision T, as a value that can be handed to a device.
template <class T>
struct AnyPotential {
  Potential::Form form;
  DoubleWell<T> well;
  Coefficients<T> coefficients;

  ACFAST_INLINE explicit AnyPotential(const Potential& p)
      : form(p.form),
        well(form == Potential::Form::double_well ? DoubleWell<T>::from(p) : DoubleWell<T>{}),
        coefficients(p) {}

  // Calls `use` with the formula of its form, which a loop inside `use` then need not ask for.
  template <class Use>
  ACFAST_INLINE auto visit(Use use) const {
    if (form == Potential::Form::double_well) return use(well);
    if (form == Potential::Form::polynomial) return use(Polynomial<T>{coefficients, 1});
    return use(Flat{});
  }

  template <class V>
  ACFAST_INLINE V value(V u) const {
    return visit([&](const auto F) { return F.value(u); });
  }
  template <class V>
  ACFAST_INLINE V derivative(V u) const {
    return visit([&](const auto F) { return F.plus_derivative(V(0), u); });
  }
  template <class V>
  ACFAST_INLINE V second_derivative(V u) const {
    return visit([&](const auto F) { return F.second_derivative(u); });
  }
};

template <class T, class Use>
void with_potential(const Potential& potential, Use use) {
  AnyPotential<T>(potential).visit(use);
}

}  // namespace acfast
