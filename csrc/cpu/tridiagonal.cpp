// General tridiagonal systems: one in each lane, or one at a time if they are long or too few to fill lanes.
#include "cpu/partition.h"
#include "cpu/team.h"

namespace acfast {

using namespace cpu;

namespace {

template <class T, bool Cyclic>
class Systems {
  // A division leads each row's chain, so a second register has time to run beside the first.
  using V = Pack<T, (Cyclic ? 1 : 2) * width<T>>;

 public:
  static constexpr int lanes = V::lanes;

  Systems(Index n, const MatrixRow<Field<const T>>& in, Field<T> out) : n_(n), in_(in), out_(out) {}

  static bool in_lanes(Index count, Index n) {
    return n < Partition<T>::least_size ? count > std::max(1, lanes / 4) : n <= 512 && count > 3 * lanes / 4;
  }

  bool solve(Index first, Index count) {
    if (in_lanes(count, n_)) return solve_in_lanes(first, count);
    bool regular = true;
    for (Index m = first; m < first + count; ++m) regular &= solve_one(m);
    return regular;
  }

 private:
  bool solve_one(Index m) {
    const MatrixRow<const T*> in{in_.lower[m], in_.diagonal[m], in_.upper[m], in_.rhs[m]};
    if (n_ >= Partition<T>::least_size && partition_.solve(in, n_, Cyclic, out_[m])) return true;
    const auto read = [in](Index i) ACFAST_LAMBDA {
      return MatrixRow<T>{in.lower[i], in.diagonal[i], in.upper[i], in.rhs[i]};
    };
    const auto put = [x = out_[m]](Index i, T value) ACFAST_LAMBDA { x[i] = value; };
    return Tridiagonal<T, Cyclic>(n_).solve(read, reduced_one_.reserve(n_), put) > 0;
  }

  bool solve_in_lanes(Index first, Index count) {
    MatrixRow<V>* rows = equations_.reserve(n_);
    const auto lines = [=](auto field) { return lines_at(field[first], field.stride, count); };
    gather_equations(in_, lines, n_, rows);
    const V smallest = Tridiagonal<V, Cyclic>(n_).solve(
        [rows](Index i) ACFAST_LAMBDA { return rows[i]; }, reduced_.reserve(n_),
        [rows](Index i, V x) ACFAST_LAMBDA { rows[i].rhs = x; });
    scatter<T, lanes>(lines(out_), n_, rows_of(rows, &MatrixRow<V>::rhs));
    bool regular = true;
    for (int lane = 0; lane < lanes; ++lane) regular &= smallest[lane] > 0;
    return regular;
  }

  Index n_;
  MatrixRow<Field<const T>> in_;
  Field<T> out_;
  Partition<T> partition_;
  Buffer<MatrixRow<V>> equations_;
  Buffer<typename Tridiagonal<V, Cyclic>::Reduced> reduced_;
  Buffer<typename Tridiagonal<T, Cyclic>::Reduced> reduced_one_;
};

template <class T, bool Cyclic>
bool solve_all(const Launch& launch, const MatrixRow<Field<const T>>& in, Field<T> out) {
  const Index n = launch.grid.points(), members = launch.members;
  const Index group = Systems<T, Cyclic>::in_lanes(members, n) ? Systems<T, Cyclic>::lanes : 1;
  prefer_huge_pages(out.data, (members - 1) * out.stride + n);
  std::atomic<bool> regular = true;
  Watch watch(launch);
  Team team(watch, launch.threads, 8.0 * double(members * n));
  team.share(divide_up(members, group), 0, [&](Team& crew, Index begin, Index end) {
    Systems<T, Cyclic> systems(n, in, out);
    for (Index first = begin * group; first < end * group; first += group) {
      if (!systems.solve(first, std::min(group, members - first))) regular = false;
      crew.progress(group * n);
    }
  });
  return regular;
}

}  // namespace

template <class T>
bool Kernels<T>::tridiagonal(const Launch& launch, In lower, In diagonal, In upper, In rhs, Out out) {
  const MatrixRow<In> in{lower, diagonal, upper, rhs};
  return launch.grid.axis[0].periodic() ? solve_all<T, true>(launch, in, out)
                                        : solve_all<T, false>(launch, in, out);
}

template bool Kernels<float>::tridiagonal(const Launch&, In, In, In, In, Out);
template bool Kernels<double>::tridiagonal(const Launch&, In, In, In, In, Out);

}  // namespace acfast
