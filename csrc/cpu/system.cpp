#include "cpu/system.h"

namespace acfast::cpu {

template <class T>
void System<T>::right_hand_side(const Box& box, View<T> b) const {
  with_potential<T>(potential, [&](const auto F) {
    const auto reaction = F.times(T(-dt));
    if (incremental)
      return grid.ndim == 2 ? reaction_plus_diffusion<2>(grid, reaction, {grid, alpha}, u, box, b)
                            : reaction_plus_diffusion<3>(grid, reaction, {grid, alpha}, u, box, b);
    for_each_point<T>(box, [=, from = view(grid, u)](Point p, auto lanes) ACFAST_LAMBDA {
      const auto x = lanes.load(from[p]);
      lanes.store(b[p], reaction.plus_derivative(x, x));
    });
  });
  if (incremental) return;
  for_each_wall_term<T>(grid, Diffusion<T, 3>(grid, alpha), [&](int a, Side side, T term) {
    for_each_point<T>(box.on_wall(grid, a, side),
                      [=](Point p, auto lanes) ACFAST_LAMBDA { lanes.store(b[p], lanes.load(b[p]) + term); });
  });
}

template <class T>
void System<T>::finish(const Box& box, View<const T> x) const {
  for_each_row(box, [&](Point first) ACFAST_LAMBDA {
    finish_row(first, box.size(0), [row = x[first]](Index i, auto lanes) ACFAST_LAMBDA {
      return decltype(lanes)::V::load(row + i);
    });
  });
}

template struct System<float>;
template struct System<double>;

}  // namespace acfast::cpu
