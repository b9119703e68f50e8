// What a back end provides. Each extension module links the bindings with one implementation of this.
#pragma once

#include <exception>

#include "core/grid.h"
#include "core/method.h"
#include "core/potential.h"

namespace acfast {

// A batch of contiguous members, `stride` elements apart.
template <class T>
struct Field {
  T* data;
  Index stride;

  ACFAST_INLINE T* operator[](Index member) const { return data + member * stride; }
  Field from(Index member) const { return {(*this)[member], stride}; }
  template <class U>
    requires std::is_same_v<U, const T>
  operator Field<U>() const {
    return {data, stride};
  }
};

// Several fields. Either stride is 0 where they share their values.
template <class T>
struct Stack {
  T* data = nullptr;
  Index items = 0, item_stride = 0, member_stride = 0;

  ACFAST_INLINE Field<T> operator[](int item) const { return {data + item * item_stride, member_stride}; }
  ACFAST_INLINE T* operator()(int item, Index member) const { return (*this)[item][member]; }
};

// One value for all members, or one for each in either precision.
struct Parameter {
  double common;
  const void* values = nullptr;
  Index stride = 0;
  bool single = false;

  ACFAST_INLINE double operator[](Index member) const {
    if (!values) return common;
    return single ? static_cast<const float*>(values)[member * stride]
                  : static_cast<const double*>(values)[member * stride];
  }
};

struct Stream {
  int device = 0;
  void* handle = nullptr;
};

// What a kernel may ask of its caller, from the calling thread. Memory is torch's, and lasts for the call.
class Host {
 public:
  virtual bool interrupted() = 0;
  virtual Stream stream() = 0;
  virtual void* scratch(Index bytes) = 0;

  // Unscaled real FFTs over a grid's axes: from the field that `fft_input` gives, which is called first, and
  // back from the half spectrum that `inverse_fft_input` gives.
  virtual void* fft_input(const Grid&) = 0;
  virtual const void* fft() = 0;
  virtual void* inverse_fft_input() = 0;
  virtual const void* inverse_fft() = 0;
};

// Thrown once `Host::interrupted` has said yes.
struct Interrupted : std::exception {};

// What every kernel is told.
struct Launch {
  Grid grid;
  Index members;
  int threads;
  Host& host;
};

// Otherwise the back end takes CPU tensors.
extern const bool takes_cuda_tensors;

// u ← (I - αΔ)⁻¹ (u - dt F'(u)). With a flat potential this is the resolvent.
struct ImexEuler {
  Parameter alpha, dt;
  Potential potential;
  bool force_transform = false;

  // The sweeps that solve a step of this `stiffness`, or zero if it takes transforms.
  template <class T>
  int sweeps(double stiffness) const {
    return force_transform ? 0 : sweeps_to_round_off<T>(potential.form, stiffness);
  }
};

// Outputs do not overlap inputs, except that `imex` and `tridiagonal` may write over `u` and `rhs` exactly.
template <class T>
struct Kernels {
  using In = Field<const T>;
  using Out = Field<T>;

  static void laplacian(const Launch&, In u, Out);

  // The energy's derivative by u, times `weight`: weight V (F'(u) - kappa Δu), where V is the cell volume.
  static void energy_gradient(const Launch&, In u, Out, Parameter weight, Parameter kappa, const Potential&);

  // Its derivative along v: weight V (F''(u) v - kappa Δv), with zero on the walls.
  static void energy_hessian(const Launch&, In u, In v, Out, Parameter weight, Parameter kappa,
                             const Potential&);

  // ∫ F(u) + kappa |∇u|² / 2
  static void energy(const Launch&, In u, Out, Parameter kappa, const Potential&);

  // A vector field has its components one after another, the outermost axis's first.
  static void gradient(const Launch&, In u, Out, int bias);
  static void divergence(const Launch&, In v, Out);

  // To the orthonormal modes of `Axis::mode_angle` along all axes, or back.
  static void transform(const Launch&, In u, Out, bool inverse);

  static void imex(const Launch&, In u, Out, const ImexEuler&, Index steps);

  // As in core/imex_adjoint.h. `sums` is contiguous, and takes each member's derivatives by α and dt, or
  // zeros unless `by_parameters`.
  static void imex_adjoint(const Launch&, In u, In cotangent, Out, Out sums, const ImexEuler&, Index steps,
                           bool by_parameters);

  // The systems run along the grid's one axis, and are cyclic if it is periodic. False if one is singular.
  static bool tridiagonal(const Launch&, In lower, In diagonal, In upper, In rhs, Out);
};

}  // namespace acfast
