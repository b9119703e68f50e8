// The transform to modes, and back.
#include "cpu/slabs.h"

namespace acfast {

using namespace cpu;

namespace {

// The norm of each member.
template <class T>
auto sizes(const Grid& grid, Field<const T> u) {
  return [u, n = grid.points()](Index m) {
    Register<double> sum{};
    for_each_pack<T>(n, [&](Index i, auto lanes) ACFAST_LAMBDA { add_squares(sum, lanes.load(u[m] + i)); });
    return std::sqrt(total(sum));
  };
}

}  // namespace

template <class T>
void Kernels<T>::transform(const Launch& launch, Field<const T> u, Field<T> out, bool inverse) {
  const Grid grid = launch.grid.squeezed();
  const Space to = inverse ? Space::points : Space::modes;
  const auto scaled = [to, scale = orthonormal<T>(grid)](auto& bundle, auto...) {
    bundle.transform(to);
    bundle.map([=](auto x) ACFAST_LAMBDA { return scale * x; });
  };
  prefer_huge_pages(out.data, launch.members * grid.points());
  if (grid.ndim == 1)
    return for_each_bundle<T>(launch, grid, sizes(grid, u), [&](auto& bundle, Index m, Index count) {
      bundle.load({u[m], 1, u.stride, count}, other(to));
      scaled(bundle);
      bundle.store({out[m], 1, out.stride, count}, to);
    });
  for_each_member<T>(launch, grid, [&](Slabs<T>& slabs, Index m) {
    slabs.for_each([&](int thread, Index, Span span) {
      slabs.transform(thread, slabs.packed(u[m]), slabs.packed(out[m]), span, to);
    });
    slabs.across(slabs.packed(out[m]), other(to), to, scaled);
  });
}

template struct Kernels<float>;
template struct Kernels<double>;

}  // namespace acfast
