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

// `Totals` consists of doubles, starts out empty, and can `include` another of its kind.
template <class Totals>
__device__ Totals over_warp(Totals totals) {
  constexpr int count = sizeof(Totals) / sizeof(double);
  for (int distance = warp / 2; distance > 0; distance /= 2) {
    double numbers[count];
    memcpy(numbers, &totals, sizeof totals);
    ACFAST_UNROLL
    for (int k = 0; k < count; ++k) numbers[k] = __shfl_xor_sync(all_lanes, numbers[k], distance);
    Totals other;
    memcpy(static_cast<void*>(&other), numbers, sizeof other);
    totals.include(other);
  }
  return totals;
}

// Each warp adds up one share of a member.
template <class Totals, class Job>
struct AddShare {
  Job job;
  Index size, shares;
  Totals* out;

  __device__ void operator()(Index m, Index thread) const {
    Totals totals;
    for (Index i = thread; i < size; i += shares * warp) job(m, i, totals);
    totals = over_warp(totals);
    if (thread % warp == 0) out[m * shares + thread / warp] = totals;
  }
};

template <class Totals>
struct IncludeShare {
  const Totals* parts;
  Index shares;

  __device__ void operator()(Index m, Index i, Totals& totals) const {
    totals.include(parts[m * shares + i]);
  }
};

// The totals of each member, to which `job(member, i, totals)` adds entry i.
template <class Totals, class Job>
const Totals* total_each(Device& device, Index members, Index size, const Job& job) {
  const Index shares = std::min(divide_up(size, 4 * warp), divide_up(4096, members));
  Totals *const parts = device.scratch<Totals>(members * (shares + 1)), *const totals =
                                                                            parts + members * shares;
  for_each(device, members, shares * warp, AddShare<Totals, Job>{job, size, shares, parts});
  if (shares == 1) return parts;
  for_each(device, members, warp, AddShare<Totals, IncludeShare<Totals>>{{parts, shares}, shares, 1, totals});
  return totals;
}

}  // namespace acfast::cuda
