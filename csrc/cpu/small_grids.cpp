// Steps of many small 2D or 3D grids, with one member in each lane.
//
// Their rows are too short to fill lanes, and halos would outweigh them. Here each point is a whole register
// instead, and every array has one layer of ghosts around it.
#include <vector>

#include "core/method.h"
#include "cpu/buffer.h"
#include "cpu/stepper.h"
#include "cpu/transform.h"
#include "cpu/transpose.h"

namespace acfast::cpu {

namespace {

template <class T, int D>
class SmallGrids final : public Stepper<T> {
  using V = Pack<T>;
  using Point = Complex<V>;
  static constexpr int W = width<T>;

 public:
  SmallGrids(const Grid& grid, const ImexEuler& step, Team& team) : grid_(grid), step_(step), team_(team) {
    for (int a = 0; a < D; ++a) stride_[a] = size_, first_ += size_, size_ *= grid.axis[a].size + 2;
    for_lines(0, [&](Index row) {
      for (Index x = 0; x < grid.axis[0].size; ++x) place_.push_back(row + x);
    });
    u_ = storage_.reserve(4 * size_), b_ = u_ + size_, x_[0] = b_ + size_, x_[1] = x_[0] + size_;
  }

  void advance(Group group, Field<const T> u, Field<T> out, Index steps) override {
    if (group.first != prepared_for_) prepare(group);
    const auto place = [this](Index i) ACFAST_LAMBDA { return reinterpret_cast<T*>(u_ + place_[i]); };
    gather<T, W>(lines_at(u.data, u.stride, group.count), grid_.points(), place);
    for (Index step = 0; step < steps; ++step) {
      right_hand_side();
      sweeps_.empty() ? solve_by_modes() : solve_by_sweeps();
      team_.progress(W * size_);
    }
    scatter<T, W>(lines_at(out.data, out.stride, group.count), grid_.points(), place);
  }

 private:
  void prepare(Group group) {
    prepared_for_ = group.first;
    double alpha[W];
    for (int lane = 0; lane < W; ++lane) {
      const Index member = group.first + std::min<Index>(lane, group.count - 1);
      alpha[lane] = step_.alpha[member], dt_[lane] = T(step_.dt[member]);
      for (int a = 0; a < D; ++a) diffusion_.weight[a][lane] = T(grid_.axis[a].stiffness(alpha[lane]));
    }
    const double stiffness = grid_.stiffness(*std::max_element(alpha, alpha + W));
    const int sweeps = step_.sweeps<T>(stiffness);
    incremental_ = is_incremental(step_.potential.form, stiffness);
    sweeps_.resize(sweeps <= max_sweeps ? sweeps : 0);
    for (int lane = 0; lane < W && !sweeps_.empty(); ++lane) {
      const SemiIteration polynomial(grid_, alpha[lane], sweeps);
      for (int n = 0; n < sweeps; ++n) {
        const Sweep<T, D> one(polynomial, n);
        sweeps_[n].coefficient[lane] = one.coefficient;
        for (int a = 0; a < D; ++a) sweeps_[n].weight[a][lane] = one.weight[a];
      }
    }
  }

  // Calls `visit(index of the first point)` for each line along axis a.
  template <class Visit>
  ACFAST_INLINE void for_lines(int a, Visit visit) const {
    const int inner = a == 0 ? 1 : 0, outer = a == 2 ? 1 : 2;
    const Index count = grid_.axis[inner].size, step = stride_[inner];
    for (Index j = 0; j < grid_.axis[outer].size; ++j)
      for (Index i = 0, first = first_ + j * stride_[outer]; i < count; ++i, first += step) visit(first);
  }

  template <class Visit>
  ACFAST_INLINE void for_points(Visit visit) const {
    for_lines(0, [&, n = grid_.axis[0].size](Index row) ACFAST_LAMBDA {
      for (Index i = row; i < row + n; ++i) visit(i);
    });
  }

  // Fills the ghosts of x by the rule of `grid`, and calls `visit(index, star)` on all points.
  template <class Visit>
  ACFAST_NOINLINE void for_stars(const Grid& grid, V* x, const Visit visit) const {
    for (int a = 0; a < D; ++a) {
      for (Side side : {low, high}) {
        const Axis& axis = grid.axis[a];
        const Index to = (side == low ? -1 : axis.size) * stride_[a], from = axis.source(side) * stride_[a];
        const T sign = T(axis.sign()), offset = T(axis.offset(side));
        for_lines(a, [=](Index line) ACFAST_LAMBDA { x[line + to] = sign * x[line + from] + offset; });
      }
    }
    const Index stride[3] = {1, stride_[1], stride_[2]};
    for_points([&](Index i) ACFAST_LAMBDA {
      Star<V, D> star;
      star.centre = x[i];
      ACFAST_UNROLL
      for (int a = 0; a < D; ++a) star.below[a] = x[i - stride[a]], star.above[a] = x[i + stride[a]];
      visit(i, star);
    });
  }

  // The same two forms as a `System`'s.
  void right_hand_side() {
    with_potential<T>(step_.potential, [&](const auto F) {
      const auto reaction = F.times(T(-1) * dt_);
      if (incremental_)
        return for_stars(grid_, u_,
                         [=, b = b_, diffusion = diffusion_](Index i, const auto& u) ACFAST_LAMBDA {
                           b[i] = reaction.plus_derivative(diffusion.laplacian(u), u.centre);
                         });
      for_points([&](Index i) ACFAST_LAMBDA { b_[i] = reaction.plus_derivative(u_[i], u_[i]); });
    });
    if (incremental_) return;
    for_each_wall_term<T>(grid_, diffusion_, [&](int a, Side side, const V& term) {
      V* const b = b_ + grid_.axis[a].edge(side) * stride_[a];
      for_lines(a, [&](Index line) { b[line] = b[line] + term; });
    });
  }

  void solve_by_sweeps() {
    const Grid linear = grid_.homogeneous();
    V* from = b_;
    for (std::size_t n = 0; n < sweeps_.size(); ++n) {
      const bool last = n + 1 == sweeps_.size(), add = last && incremental_;
      V* const to = last ? u_ : x_[n % 2];
      for_stars(linear, from, [=, b = b_, sweep = sweeps_[n]](Index i, const auto& x) ACFAST_LAMBDA {
        to[i] = add ? to[i] + sweep(b[i], x) : sweep(b[i], x);
      });
      from = to;
    }
  }

  // Lines of one member are transformed in pairs. `change(rows, first line, second line)` takes them from the
  // order of points to that of modes or back, or there and back.
  template <class Change>
  void along(int a, bool from_points, bool to_points, Change change) {
    if (!transform_[a]) transform_[a] = Transform<T>::along(grid_.axis[a]);
    const Transform<T>& transform = *transform_[a];
    const Index n = grid_.axis[a].size, stride = stride_[a], lines = grid_.points() / n;
    Point* const rows = line_.reserve(n);
    T* const work = work_.reserve(transform.scratch_size());
    const Index* const row_of = transform.row_of();
    Index count = 0, waiting = 0;
    for_lines(a, [&](Index line) {
      if (++count % 2) waiting = line;
      if (count % 2 && count < lines) return;
      V *const first = b_ + waiting, *const second = b_ + line;
      for (Index i = 0; i < n; ++i)
        rows[from_points ? row_of[i] : i] = {first[i * stride], second[i * stride]};
      if (from_points) transform.forward(reinterpret_cast<T*>(rows), work);
      change(rows, std::max<Index>(count - 2 + count % 2, 0), count - 1);
      if (to_points) transform.inverse(reinterpret_cast<T*>(rows), work);
      for (Index i = 0; i < n; ++i) {
        const Point& row = rows[to_points ? row_of[i] : i];
        second[i * stride] = row.im, first[i * stride] = row.re;
      }
    });
  }

  void solve_by_modes() {
    const auto nothing = [](Point*, Index, Index) {};
    for (int a = 0; a < D - 1; ++a) along(a, true, false, nothing);
    along(D - 1, true, true, [&](Point* modes, Index first, Index second) {
      const T points = T(grid_.points());  // undoes the transforms' scaling
      const auto base = [&](Index line) {
        const Index nx = grid_.axis[0].size;
        V sum = T(1) + diffusion_.weight[0] * T(transform_[0]->eigenvalues()[line % nx]);
        if (D == 3) sum = sum + diffusion_.weight[1] * T(transform_[1]->eigenvalues()[line / nx]);
        return points * sum;
      };
      const V a = base(first), b = base(second), weight = points * diffusion_.weight[D - 1];
      const double* const eigenvalues = transform_[D - 1]->eigenvalues();
      for (Index k = 0, n = grid_.axis[D - 1].size; k < n; ++k) {
        const V last = weight * T(eigenvalues[k]);
        modes[k] = {modes[k].re / (a + last), modes[k].im / (b + last)};
      }
    });
    for (int a = D - 2; a >= 0; --a) along(a, false, true, nothing);
    for_points([u = u_, b = b_, add = incremental_](Index i)
                   ACFAST_LAMBDA { u[i] = add ? u[i] + b[i] : b[i]; });
  }

  static constexpr int max_sweeps = 7;  // the transforms cost about as much

  Grid grid_;
  ImexEuler step_;
  Team& team_;
  Index stride_[3] = {0, 0, 0}, first_ = 0, size_ = 1;
  std::vector<Index> place_;  // of each point in an array with ghosts
  Buffer<V> storage_;
  V *u_, *b_, *x_[2];
  std::shared_ptr<const Transform<T>> transform_[D];
  Buffer<Point> line_;
  Buffer<T> work_;

  Index prepared_for_ = -1;
  bool incremental_ = false;
  V dt_;
  Diffusion<V, D> diffusion_;
  std::vector<Sweep<V, D>> sweeps_;
};

}  // namespace

template <class T>
std::unique_ptr<Stepper<T>> make_small_grids(const Grid& grid, const ImexEuler& step, Team& team) {
  if (grid.ndim == 2) return std::make_unique<SmallGrids<T, 2>>(grid, step, team);
  return std::make_unique<SmallGrids<T, 3>>(grid, step, team);
}

template std::unique_ptr<Stepper<float>> make_small_grids(const Grid&, const ImexEuler&, Team&);
template std::unique_ptr<Stepper<double>> make_small_grids(const Grid&, const ImexEuler&, Team&);

}  // namespace acfast::cpu
