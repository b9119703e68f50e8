// What the explicit steppers share: numbers from the host, members that rest, and measures for the host.
#pragma once

#include "cuda/each.h"
#include "step_kernels.h"

namespace acfast::cuda {

template <class Value>
struct Put {
  static constexpr Index most = 3840 / sizeof(Value);
  Value* to;
  Value values[most];

  __device__ void operator()(Index, Index i) const { to[i] = values[i]; }
};

// The values travel as the arguments of launches, because a copy from pageable memory may wait for the
// stream.
template <class Value>
const Value* upload(Device& device, const Value* values, Index count) {
  Value* const copy = device.scratch<Value>(count);
  for (Index first = 0; first < count; first += Put<Value>::most) {
    const Index size = std::min(count - first, Index(Put<Value>::most));
    Put<Value> put{copy + first, {}};
    std::copy_n(values + first, size, put.values);
    for_each(device, 1, size, put);
  }
  return copy;
}

inline StepLengths upload(Device& device, StepLengths h, Index members) {
  return {upload(device, h.values, h.stride ? members : 1), h.stride};
}

template <class Job>
struct IfMoving {
  StepLengths h;
  Job job;

  template <class... Totals>
  __device__ void operator()(Index m, Index i, Totals&... totals) const {
    if (h[m] > 0) job(m, i, totals...);
  }
};

template <class T>
struct Rest {
  StepLengths h;
  Stack<T> vector;
  int state;

  __device__ void operator()(Index m, Index i) const {
    for (int k = 0; k < 2 && h[m] == 0; ++k) vector((state ^ 2) + k, m)[i] = vector(state + k, m)[i];
  }
};

template <class Job>
struct Report {
  StepLengths h;
  Job job;
  Measures* out;

  __device__ void operator()(Index m, Index) const { out[m] = h[m] > 0 ? job(m) : Measures{}; }
};

// The members of one step.
class Members {
 public:
  // `h` is in the host's memory.
  Members(Device& device, Index count, StepLengths h)
      : h(upload(device, h, count)), device_(device), count_(count) {
    for (Index m = 0; m < count; ++m) some_rest_ |= h[m] == 0;
  }

  const StepLengths h;

  // These two pass over the members that rest.
  template <class Job>
  void for_each(Index size, const Job& job) const {
    cuda::for_each(device_, count_, size, IfMoving<Job>{h, job});
  }
  template <class Totals, class Job>
  const Totals* total_each(Index size, const Job& job) const {
    return cuda::total_each<Totals>(device_, count_, size, IfMoving<Job>{h, job});
  }

  template <class T>
  void rest(Stack<T> vector, int state, Index points) const {
    if (some_rest_) cuda::for_each(device_, count_, points, Rest<T>{h, vector, state});
  }

  // Brings `job(member)` to the host. This is a step's only wait.
  template <class Job>
  void report(const Job& job, Measures* measures) const {
    Measures* const out = device_.scratch<Measures>(count_);
    cuda::for_each(device_, count_, 1, Report<Job>{h, job, out});
    const auto stream = static_cast<cudaStream_t>(device_.host.stream().handle);
    check(cudaMemcpyAsync(measures, out, count_ * sizeof(Measures), cudaMemcpyDeviceToHost, stream));
    check(cudaStreamSynchronize(stream));
  }

 private:
  Device& device_;
  Index count_;
  bool some_rest_ = false;
};

}  // namespace acfast::cuda
