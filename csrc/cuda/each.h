// Jobs that take the entries of each member one by one, with no neighbours.
#pragma once

#include "cuda/stars.h"

namespace acfast::cuda {

template <class Job>
__global__ void __launch_bounds__(block_size, 2)
    each_kernel(Index members, Index size, const __grid_constant__ Job job) {
  const Index thread = global_thread(), m = thread / size;
  if (m < members) job(m, thread - m * size);
}

// Calls `job(member, i)` for `size` entries of each member.
template <class Job>
void for_each(Device& device, Index members, Index size, const Job& job) {
  device.launch(each_kernel<Job>, {divide_up(members * size, block_size), block_size}, members, size, job);
}

// Each warp adds up one share of a member.
template <int Count, class Job>
struct AddShare {
  Job job;
  Index size, shares;
  double* parts;

  __device__ void operator()(Index m, Index thread) const {
    double sums[Count] = {};
    for (Index i = thread; i < size; i += shares * warp) job(m, i, sums);
    ACFAST_UNROLL
    for (int k = 0; k < Count; ++k) {
      const double sum = warp_sum(sums[k]);
      if (thread % warp == 0) parts[(Count * m + k) * shares + thread / warp] = sum;
    }
  }
};

// `Count` sums for each member, to which `job(member, i, sums)` adds the terms of entry i.
template <int Count, class Job>
const double* sum_each(Device& device, Index members, Index size, const Job& job) {
  const Index shares = std::min(divide_up(size, 4 * warp), divide_up(4096, members)), count = Count * members;
  double *const totals = device.scratch<double>(count * (1 + shares)), *const parts = totals + count;
  for_each(device, members, shares * warp, AddShare<Count, Job>{job, size, shares, parts});
  device.launch(total_kernel<double>, {divide_up(count * warp, block_size), block_size}, parts, count, shares,
                1.0, false, Field<double>{totals, 1});
  return totals;
}

}  // namespace acfast::cuda
