// General tridiagonal systems, one for each block.
//
// All threads share a diagonally dominant system. Any other needs pivoting, which one thread does alone.
#include "core/partition.h"
#include "cuda/runtime.h"

namespace acfast {

using namespace cuda;

namespace {

constexpr int max_parts = 512;

template <class T>
struct Systems {
  Index n, scratch_stride;
  int parts;  // a power of two
  MatrixRow<Field<const T>> in;
  Field<T> out;
  T* scratch;

  template <bool Cyclic>
  __device__ MatrixRow<T> row(Index m, Index i) const {
    return {Cyclic || i > 0 ? in.lower[m][i] : 0, in.diagonal[m][i], Cyclic || i < n - 1 ? in.upper[m][i] : 0,
            in.rhs[m][i]};
  }
};

// Notes in `solved` whether the system turned out to need no pivoting, and writes nothing otherwise.
template <class T, bool Cyclic>
__global__ void __launch_bounds__(max_parts, 1)
    partition_kernel(const __grid_constant__ Systems<T> systems, bool* solved) {
  const Index m = blockIdx.x;
  const int parts = systems.parts, part = threadIdx.x;
  const Index begin = systems.n * part / parts, length = systems.n * (part + 1) / parts - begin;
  const auto rows = reinterpret_cast<Eliminated<T>*>(systems.scratch + m * systems.scratch_stride) + part;
  const auto around = [=](int distance) { return (part + distance) & (parts - 1); };
  MatrixRow<T>* const equations = shared_memory<MatrixRow<T>>();
  Expressed<T>* const firsts = reinterpret_cast<Expressed<T>*>(equations + parts);

  bool dominant = true;
  Eliminated<T> last;
  for (Index i = 0; i < length; ++i) {
    const MatrixRow<T> e = systems.template row<Cyclic>(m, begin + i);
    dominant &= off_diagonal_excess(e) <= 0;
    rows[i * parts] = last = last.then(e);
  }
  Expressed<T> first;
  for (Index i = length - 2; i >= 0; --i) first = first.preceded_by(rows[i * parts]);
  firsts[part] = first;
  __syncthreads();

  MatrixRow<T> own = coupling(last, firsts[around(1)]);
  for (int distance = 1; distance < parts; distance *= 2) {
    equations[part] = own;
    __syncthreads();
    own = reduced(equations[around(-distance)], own, equations[around(distance)]);
    __syncthreads();
  }
  T x = own.rhs / (own.lower + own.diagonal + own.upper);  // its neighbours are now itself
  equations[part].rhs = x;
  const bool good = __syncthreads_and(dominant && x - x == 0);
  if (part == 0) solved[m] = good;
  if (!good) return;

  const T before = equations[around(-1)].rhs;
  for (Index i = length - 1; i >= 0; --i) {
    systems.out[m][begin + i] = x;
    if (i > 0) x = rows[(i - 1) * parts].solve(before, x);
  }
}

template <class T, bool Cyclic>
__global__ void pivoting_kernel(const __grid_constant__ Systems<T> systems, Index members, const bool* solved,
                                int* singular) {
  using Solver = Tridiagonal<T, Cyclic>;
  const Index m = global_thread();
  if (m >= members || solved[m]) return;
  const auto scratch =
      reinterpret_cast<typename Solver::Reduced*>(systems.scratch + m * systems.scratch_stride);
  const T pivot = Solver(systems.n).solve([&](Index i) { return systems.template row<Cyclic>(m, i); },
                                          scratch, [&](Index i, T x) { systems.out[m][i] = x; });
  if (pivot == 0) *singular = 1;
}

}  // namespace

template <class T>
bool Kernels<T>::tridiagonal(const Launch& launch, In lower, In diagonal, In upper, In rhs, Out out) {
  Device device(launch);
  const Index n = launch.grid.points(), members = launch.members;
  const bool cyclic = launch.grid.axis[0].periodic();
  int parts = 1;
  while (parts < max_parts && parts * (parts < warp ? 2 : 16) <= n) parts *= 2;

  const Index stride = std::max(3 * round_up(n, parts), (cyclic ? 5 : 3) * n);
  const Systems<T> systems{
      n, stride, parts, {lower, diagonal, upper, rhs}, out, device.scratch<T>(members * stride)};
  bool* const solved = device.scratch<bool>(members);
  int* const singular = device.scratch<int>(1);
  device.clear(singular, 1);
  const Index shared = parts * Index(sizeof(MatrixRow<T>) + sizeof(Expressed<T>));
  device.launch(cyclic ? partition_kernel<T, true> : partition_kernel<T, false>, {members, parts, shared},
                systems, solved);
  device.launch(cyclic ? pivoting_kernel<T, true> : pivoting_kernel<T, false>,
                {divide_up(members, warp), warp}, systems, members, solved, singular);
  return !device.read(singular);
}

template bool Kernels<float>::tridiagonal(const Launch&, In, In, In, In, Out);
template bool Kernels<double>::tridiagonal(const Launch&, In, In, In, In, Out);

}  // namespace acfast
