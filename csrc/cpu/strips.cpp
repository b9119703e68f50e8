#include "cpu/strips.h"

#include "cpu/transpose.h"

namespace acfast::cpu {

template <class T>
bool StripSolver<T>::suits(const Grid& grid) {
  const Index nx = grid.axis[0].size, ny = grid.axis[1].size;
  return grid.ndim == 2 && (nx >= 32 * ny ? ny <= 4 * bundle : ny >= 32 * nx && nx <= bundle / 2);
}

template <class T>
double StripSolver<T>::cost(const Grid& grid) {
  const Index nx = grid.axis[0].size, ny = grid.axis[1].size;
  return 28 + 2 * Fft<T>::cost(std::min(nx, ny)) + 40.0 * width<T> / double(nx);
}

template <class T>
StripSolver<T>::StripSolver(const Grid& grid, Team& team)
    : across_(grid.axis[1].size < grid.axis[0].size),
      line_{1, {grid.axis[1 - across_].homogeneous()}},
      modes_(grid.axis[across_].size),
      stride_(round_up(line_.points(), bundle) + bundle),
      team_(team),
      transform_(Transform<T>::along(grid.axis[across_])),
      alphas_(modes_),
      strategy_(line_strategy<T>(line_, modes_)),
      lines_(strategy_.make(line_, {{0, alphas_.data(), 1}, {0}, {}}, team)),
      scratch_(team.size()) {}

template <class T>
template <class Visit>
void StripSolver<T>::for_sections(Visit visit) {
  const Index n = line_.points(), points = modes_ * section + 2 * bundle;
  team_.split(divide_up(n, section), [&](int thread, Index begin, Index end) {
    T* const scratch = scratch_[thread].reserve(points + modes_ * bundle + transform_->scratch_size());
    for (Index first = begin * section; first < end * section; first += section) {
      Box box{{0, 0, 0}, {modes_, modes_, 1}};
      box.begin[1 - across_] = first, box.end[1 - across_] = std::min(n, first + section);
      const View<T> view{scratch, across_ ? section : modes_, 0, {box.begin[0], box.begin[1], 0}};
      visit(box, view, scratch + points, scratch + points + modes_ * bundle);
    }
  });
}

template <class T>
void StripSolver<T>::solve(const System<T>& system) {
  using Row = Pack<T, bundle>;
  const int along = 1 - across_;
  const Index modes = modes_, stride = stride_;
  const Index* const row_of = transform_->row_of();
  T* const spectrum = spectrum_.reserve(modes * stride);
  std::vector<T> scale(modes);
  for (Index k = 0; k < modes; ++k) {
    const double damping =
        1 / (1 + system.grid.axis[across_].stiffness(system.alpha) * transform_->eigenvalues()[k]);
    alphas_[k] = system.alpha * damping, scale[k] = T(damping / double(modes));
  }

  for_sections([&](const Box& box, View<T> b, T* rows, T* work) {
    system.right_hand_side(box, b);
    const auto row = [=](Index i) ACFAST_LAMBDA { return rows + row_of[i] * bundle; };
    for (Index j = box.begin[along]; j < box.end[along]; j += bundle) {
      const Index count = std::min<Index>(bundle, box.end[along] - j);
      if (along == 1) gather<T, bundle>(lines_at(b[{0, j, 0}], modes, count), modes, row);
      for (Index i = 0; i < modes; ++i)  // spare lanes must be zero, since lanes are transformed in pairs
        select(Row::first(count), Row::load(along == 1 ? row(i) : b[{j, i, 0}]), T(0)).store(row(i));
      transform_->forward(rows, work);
      for (Index k = 0; k < modes; ++k)
        (scale[k] * Row::load(rows + k * bundle)).store(spectrum + k * stride + j);
    }
  });

  for (Index k = 0; k < modes; k += strategy_.group_size) {
    const Field<T> lines{spectrum + k * stride, stride};
    lines_->advance({k, std::min(strategy_.group_size, modes - k)}, lines, lines, 1);
  }

  for_sections([&](const Box& box, View<T> x, T* rows, T* work) {
    const auto row = [=](Index i) ACFAST_LAMBDA { return rows + row_of[i] * bundle; };
    for (Index j = box.begin[along]; j < box.end[along]; j += bundle) {
      for (Index k = 0; k < modes; ++k)
        select(Row::first(box.end[along] - j), Row::load(spectrum + k * stride + j), T(0))
            .store(rows + k * bundle);
      transform_->inverse(rows, work);
      if (along == 1) scatter<T, bundle>(rows_at(x[{0, j, 0}], modes), modes, row);
      for (Index i = 0; i < modes && along == 0; ++i) Row::load(row(i)).store(x[{j, i, 0}]);
    }
    system.finish(box, {x.data, x.row, x.plane, x.origin});
  });
}

template class StripSolver<float>;
template class StripSolver<double>;

}  // namespace acfast::cpu
