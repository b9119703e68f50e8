// The adjoint of IMEX-Euler steps. For a step u' = R (u - dt F'(u)) and the cotangent λ' of u',
//
//     w = R λ',    λ = w - dt F''(u) w,    ∂/∂α += w · Δu',    ∂/∂dt -= w · F'(u).
//
// The resolvent R is symmetric once the walls' values are zero, so it is its own transpose.
#pragma once

#include "core/number.h"

namespace acfast {

// Carries `cotangent` from the end of `steps` steps back to their start `u`, and leaves it in `out`. The
// states between are computed again and held. A back end's `passes` over whole fields are:
//
//     reserve(count)          a function from 0, 1, ... count - 1 to that many spare fields
//     advance(u, u')          one step
//     resolve(λ', w)
//     react(u, w, λ)
//     add_products(u, u', w)  the sums for α and dt, which are taken only `by_parameters`
template <class Passes, class In, class Out>
void carry_back(Passes& passes, In u, In cotangent, Out out, Index steps, bool by_parameters) {
  const Index held = by_parameters ? steps : steps - 1;
  const auto spare = passes.reserve(held + 1);
  const auto state = [&](Index k) { return k == 0 ? u : In(spare(k)); };
  const Out w = spare(0);
  for (Index k = 0; k < held; ++k) passes.advance(state(k), spare(k + 1));
  for (Index k = steps - 1; k >= 0; --k, cotangent = out) {
    passes.resolve(cotangent, w);
    passes.react(state(k), w, out);
    if (by_parameters) passes.add_products(state(k), state(k + 1), w);
  }
}

}  // namespace acfast
