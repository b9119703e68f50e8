// From the code of a built-in potential to what the kernels take.
#pragma once

#include "arguments.h"

namespace acfast {

// From `BulkEnergy.code`: the form and its terms. An empty code is the flat potential.
inline Potential decode_potential(py::handle sequence) {
  constexpr double flory_huggins = 3;  // followed by θ and θc
  const Numbers code(sequence);
  if (code.size() == 0) return {};
  const int terms = code.size() - 1;
  if (code[0] == flory_huggins && terms == 2)
    return {Potential::Form::polynomial, 3, {0, 0, -code[2] / 2}, code[1]};
  require(code[0] == double(Potential::Form::double_well)
              ? terms == 3
              : code[0] == double(Potential::Form::polynomial) && 1 <= terms && terms <= Potential::max_terms,
          "potential must be the code of a DoubleWell, Polynomial or FloryHuggins");
  Potential potential{Potential::Form(int(code[0])), terms};
  for (int i = 0; i < terms; ++i) potential.term[i] = code[i + 1];
  return potential;
}

}  // namespace acfast
