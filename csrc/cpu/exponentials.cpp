#include "cpu/exponentials.h"

#include "cpu/buffer.h"
#include "cpu/steps.h"

namespace acfast::cpu {

namespace {

// The series are long chains of dependent operations, and so several registers go side by side.
template <class T>
constexpr int wide = 4 * width<T>;

template <class T, int N>
ACFAST_INLINE Pack<T, N> backwards(const Pack<T, N>& x) {
  using V = Pack<T, N>;
  return V::build([&](int p) ACFAST_LAMBDA {
    Pack<T> part;
    part.part[0] = x.part[V::parts - 1 - p];
    return reversed(part).part[0];
  });
}

}  // namespace

template <class T>
WeightMaker<T>::WeightMaker(Stack<const T> rates, Index modes, const Axis& axis)
    : rates_(rates),
      modes_(modes),
      mirrors_(axis.periodic() && axis.size >= 2 * wide<T>),
      piece_(mirrors_ ? axis.size : 1024) {}

template <class T>
void WeightMaker<T>::make(Index member, double h, T* weights, Index stride, Index begin, Index end) const {
  constexpr int W = width<T>, N = wide<T>;
  const T *const rate = rates_(0, member), *const stiffness = rates_(1, member), minus_h = T(-h);
  const auto from = [=](Index i, auto lanes, auto put) ACFAST_LAMBDA {
    exponential_weights<T>(minus_h * lanes.load(rate + i), lanes.load(stiffness + i), put);
  };
  const auto in_place = [=](Index i, auto lanes) ACFAST_LAMBDA {
    from(i, lanes, [=](int w, auto x) ACFAST_LAMBDA { lanes.store(weights + w * stride + i, x); });
  };
  if (!mirrors_) {
    Index i = begin * piece_;
    const Index last = std::min(end * piece_, modes_);
    for (; i + N <= last; i += N) in_place(i, Lanes<T, N>{});
    for (; i < last; i += W) in_place(i, Lanes<T>{int(std::min<Index>(W, last - i))});
    return;
  }
  // Modes 1 to n / 2 give all others but the first. The last pack steps back, if it has to.
  for (Index n = piece_, row = begin * n; row < end * n; row += n) {
    in_place(row, Lanes<T>{});
    for (Index next = 1; next <= n / 2; next += N) {
      const Index k = std::min(next, n / 2 + 1 - N);
      from(row + k, Lanes<T, N>{}, [=](int w, auto x) ACFAST_LAMBDA {
        T* const out = weights + w * stride + row;
        x.store(out + k), backwards(x).store(out + n - k - (N - 1));
      });
    }
  }
}

template <class T>
void WeightMaker<T>::make_all(const Launch& launch, StepLengths h, Stack<T> weights) const {
  constexpr double work = 2;  // for each mode, in units of the light work by which a team is sized
  const Index rows = weights.member_stride ? launch.members : 1, each = pieces();
  prefer_huge_pages(weights.data, weights.items * weights.item_stride);
  Watch watch(launch);
  Team(watch, launch.threads, work * double(rows * modes_))
      .split(rows * each, [&](int, Index begin, Index end) {
        for (Index m = begin / each; m * each < end; ++m)
          make(m, h[m], weights(0, m), weights.item_stride, std::max<Index>(begin - m * each, 0),
               std::min(end - m * each, each));
      });
}

template class WeightMaker<float>;
template class WeightMaker<double>;

}  // namespace acfast::cpu

namespace acfast {

template <class T>
void StepKernels<T>::exponentials(const Launch& launch, Stack<const T> rates, Stack<T> weights,
                                  StepLengths h) {
  cpu::WeightMaker<T>(rates, launch.grid.points(), Axis{}).make_all(launch, h, weights);
}

template struct StepKernels<float>;
template struct StepKernels<double>;

}  // namespace acfast
