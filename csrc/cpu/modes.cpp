#include "cpu/modes.h"

#include "cpu/tile.h"
#include "cpu/transpose.h"

namespace acfast::cpu {

namespace {

// Brings memory into L2 ahead of a use that the processor could not foresee.
template <class T>
ACFAST_INLINE void prefetch(const T* data, Index count) {
  for (Index i = 0; i < count; i += 64 / sizeof(T)) __builtin_prefetch(data + i, 0, 2);
}

template <class T>
ACFAST_INLINE auto reordered(const Transform<T>& transform, T* rows, Index from = 0) {
  return [rows, row_of = transform.row_of() + from](Index i)
             ACFAST_LAMBDA { return rows + row_of[i] * Transform<T>::lanes; };
}

}  // namespace

template <class T>
ModeSolver<T>::ModeSolver(const Grid& grid, Team& team)
    : grid_(grid),
      team_(team),
      along_x_(Transform<T>::along(grid.axis[0])),
      along_y_(grid.ndim == 3 ? Transform<T>::along(grid.axis[1]) : nullptr),
      layers_(grid.axis[grid.ndim - 1].size),
      modes_(grid.axis[0].size * (grid.ndim == 3 ? round_up(grid.axis[1].size, bundle) : 1)),
      layer_stride_(odd_lines<T>(round_up(modes_, tile_lanes<T>))),
      spectrum_(storage_.reserve(layers_ * layer_stride_)),
      scratch_(team.size()) {}

template <class T>
double ModeSolver<T>::cost(const Grid& grid) {
  const auto along = [&](int a, int across) {
    const Index lines = grid.axis[across].size;
    return 2 * (Fft<T>::cost(grid.axis[a].size) + 5) * double(round_up(lines, bundle)) / double(lines);
  };
  return 14 + along(0, 1) + (grid.ndim == 3 ? along(1, 0) : 0);
}

template <class T>
void ModeSolver<T>::solve(const System<T>& system) {
  const bool planes = grid_.ndim == 3;
  const auto for_layers = [&](auto visit) {
    const Index at_once = planes ? 1 : bundle;
    team_.split(divide_up(layers_, at_once), [&](int thread, Index begin, Index end) {
      for (Index i = begin; i < end; ++i) (this->*visit)(system, i * at_once, scratch_[thread]);
    });
  };
  const bool stiff = grid_.axis[grid_.ndim - 1].stiffness(system.alpha) > stiff_above;

  for_layers(planes ? &ModeSolver::plane_forward : &ModeSolver::rows_forward);
  team_.split(divide_up(modes_, tile_lanes<T>), [&](int thread, Index begin, Index end) {
    stiff ? recur<true>(system.alpha, begin, end, scratch_[thread])
          : recur<false>(system.alpha, begin, end, scratch_[thread]);
  });
  for_layers(planes ? &ModeSolver::plane_inverse : &ModeSolver::rows_inverse);
}

template <class T>
typename ModeSolver<T>::Arrays ModeSolver<T>::scratch_for(Scratch& scratch) const {
  const Index nx = grid_.axis[0].size, ny = grid_.axis[1].size, stride = odd_lines<T>(round_up(nx, bundle));
  if (!along_y_)
    return {scratch.lines.reserve(nx * bundle), scratch.work.reserve(along_x_->scratch_size()), nullptr, 0};
  return {scratch.lines.reserve(round_up(ny, bundle) * bundle),
          scratch.work.reserve(std::max(along_x_->scratch_size(), along_y_->scratch_size())),
          scratch.plane.reserve(ny * stride), stride};
}

template <class T>
void ModeSolver<T>::rows_forward(const System<T>& system, Index y, Scratch& scratch) {
  const Index nx = grid_.axis[0].size, count = std::min<Index>(bundle, layers_ - y);
  const Arrays arrays = scratch_for(scratch);
  T* const lines = arrays.lines;
  const auto layers = lines_at(spectrum_ + y * layer_stride_, layer_stride_, count);
  system.right_hand_side({{0, y, 0}, {nx, y + count, 1}}, {spectrum_, layer_stride_, 0});
  gather<T, bundle>(layers, nx, reordered(*along_x_, lines));
  along_x_->forward(lines, arrays.work);
  scatter<T, bundle>(layers, nx, rows_at(lines, bundle));
}

template <class T>
void ModeSolver<T>::rows_inverse(const System<T>& system, Index y, Scratch& scratch) {
  const Index nx = grid_.axis[0].size, count = std::min<Index>(bundle, layers_ - y);
  const Arrays arrays = scratch_for(scratch);
  T* const lines = arrays.lines;
  const auto layers = lines_at(spectrum_ + y * layer_stride_, layer_stride_, count);
  gather<T, bundle>(layers, nx, rows_at(lines, bundle));
  along_x_->inverse(lines, arrays.work);
  scatter<T, bundle>(layers, nx, reordered(*along_x_, lines));
  const View<const T> x{spectrum_, layer_stride_, 0};
  system.finish({{0, y, 0}, {nx, y + count, 1}}, x);
}

template <class T>
void ModeSolver<T>::plane_forward(const System<T>& system, Index z, Scratch& scratch) {
  using Row = Pack<T, bundle>;
  const Index nx = grid_.axis[0].size, ny = grid_.axis[1].size;
  const auto [lines, work, plane, stride] = scratch_for(scratch);
  T* const layer = spectrum_ + z * layer_stride_;

  std::fill(lines + ny * bundle, lines + round_up(ny, bundle) * bundle, T(0));
  system.right_hand_side({{0, 0, z}, {nx, ny, z + 1}}, {plane, stride, 0, {0, 0, z}});
  for (Index x = 0; x < nx; x += bundle) {
    const Index count = std::min<Index>(bundle, nx - x);
    const auto present = Row::first(count);  // spare lanes must be zero, since lanes are transformed in pairs
    const auto row = reordered(*along_y_, lines);
    for (Index y = 0; y < ny; ++y) select(present, Row::load(plane + y * stride + x), T(0)).store(row(y));
    along_y_->forward(lines, work);
    for (Index y = 0; y < ny; y += bundle)
      gather<T, bundle>(rows_at(lines + y * bundle, bundle), count, reordered(*along_x_, layer + y * nx, x));
  }
  for (Index y = 0; y < ny; y += bundle) along_x_->forward(layer + y * nx, work);
}

template <class T>
void ModeSolver<T>::plane_inverse(const System<T>& system, Index z, Scratch& scratch) {
  using Row = Pack<T, bundle>;
  const Index nx = grid_.axis[0].size, ny = grid_.axis[1].size;
  const auto [lines, work, plane, stride] = scratch_for(scratch);
  T* const layer = spectrum_ + z * layer_stride_;

  for (Index y = 0; y < ny; y += bundle) {
    prefetch(layer + y * nx, nx * bundle);  // in order, which is quicker than as the transform reads it
    along_x_->inverse(layer + y * nx, work);
  }
  for (Index x = 0; x < nx; x += bundle) {
    const Index count = std::min<Index>(bundle, nx - x);
    if (count < bundle) std::fill_n(lines, ny * bundle, T(0));
    for (Index y = 0; y < ny; y += bundle)
      scatter<T, bundle>(rows_at(lines + y * bundle, bundle), count, reordered(*along_x_, layer + y * nx, x));
    along_y_->inverse(lines, work);
    const auto row = reordered(*along_y_, lines);
    for (Index y = 0; y < ny; ++y) Row::load(row(y)).store(plane + y * stride + x);
  }
  const View<const T> x{plane, stride, 0, {0, 0, z}};
  system.finish({{0, 0, z}, {nx, ny, z + 1}}, x);
}

template <class T>
template <bool Stiff>
void ModeSolver<T>::recur(double alpha, Index first_tile, Index end_tile, Scratch& scratch) {
  using Tile = cpu::Tile<T, Stiff>;
  using V = typename Tile::V;
  constexpr int lanes = Tile::lanes;
  const Axis outer = grid_.axis[grid_.ndim - 1].homogeneous();
  const Index nx = grid_.axis[0].size, ny = grid_.axis[1].size, stride = layer_stride_;
  const double r = outer.stiffness(alpha), rx = grid_.axis[0].stiffness(alpha),
               ry = grid_.axis[1].stiffness(alpha);
  const double normal = double(layers_) / double(grid_.points());
  const Index reach = Tile::reach_for(r, layers_);

  Tile tile;
  for (Index first = first_tile * lanes; first < end_tile * lanes; first += lanes) {
    typename Tile::Wide shift;
    for (int lane = 0; lane < lanes; lane += bundle) {
      const Index row = std::min(first + lane, modes_ - 1) / bundle, x = row % nx, y = row / nx * bundle;
      for (int k = 0; k < bundle; ++k)
        shift[lane + k] =
            along_y_ ? rx * along_x_->eigenvalues()[x] + ry * along_y_->eigenvalues()[std::min(y + k, ny - 1)]
                     : rx * along_x_->eigenvalues()[std::min(first + lane + k, nx - 1)];
    }
    const auto damping = 1.0 / (1.0 + shift);
    const V scale = (normal * damping).template to<typename Tile::Scalar>();
    T* const column = spectrum_ + first;
    tile.prepare(scratch.tile.reserve(layers_ * lanes), layers_, lanes, r * damping, reach);
    tile.begin([=](Index i) ACFAST_LAMBDA { return scale * V::load(column + i * stride); });
    tile.close(outer);
    tile.end([=](Index i, V x) ACFAST_LAMBDA {
      x.store(column + i * stride);
      prefetch(column + i * stride + lanes, lanes);
    });
  }
}

template class ModeSolver<float>;
template class ModeSolver<double>;

}  // namespace acfast::cpu
