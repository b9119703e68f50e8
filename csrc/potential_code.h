// From the code of a built-in potential to what the kernels take.
#pragma once

#include "arguments.h"

namespace acfast {

// From `BulkEnergy.code`: the form and its terms. An empty code is the flat potential.
inline Potential decode_potential(py::handle sequence) {
  constexpr double flory_huggins = 3;       // followed by θ and θc
  constexpr double shifted_polynomial = 4;  // followed by the centre, the unit and the coefficients
  const Numbers code(sequence);
  if (code.size() == 0) return {};
  const double form = code[0];
  if (form == flory_huggins && code.size() == 3)
    return {Potential::Form::polynomial, 3, {0, 0, -code[2] / 2}, code[1]};

  const bool is_well = form == double(Potential::Form::double_well), is_shifted = form == shifted_polynomial;
  const int first = is_shifted ? 3 : 1, terms = code.size() - first;
  const bool is_polynomial = is_shifted || form == double(Potential::Form::polynomial);
  require(is_well ? terms == 3 : is_polynomial && 1 <= terms && terms <= Potential::max_terms,
          "potential must be the code of a DoubleWell, Polynomial or FloryHuggins");
  Potential potential{is_well ? Potential::Form::double_well : Potential::Form::polynomial, terms};
  for (int i = 0; i < terms; ++i) potential.term[i] = code[first + i];
  if (is_shifted) potential.centre = code[1], potential.unit = code[2];
  return potential;
}

}  // namespace acfast
