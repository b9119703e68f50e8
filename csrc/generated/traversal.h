// Takes generated kernels over a grid. acfast/compiler/ writes the kernels, and describes them with these.
//
// An array is a stack of slices: the planes of a 3D grid or the rows of a 2D one, or else the whole grid as
// one. It is periodic. Within a slice, a ghost point and a ghost row on each side repeat the other end.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "kernels.h"

namespace acfast::generated {

// Strides and lengths count elements.
struct Layout {
  Index element_bytes, slices, rows, columns, row_stride, slice_stride;
  Index length;  // of the part of a slice that a kernel covers
  bool has_ghost_rows;
  Index depth;  // so many sweeps may share one visit to the cache
};

// The address of the first point, and strides in bytes.
struct Array {
  Index address, member_stride, component_stride, slice_stride;
};

// One of the pointers that a kernel gets. `source` counts the sweep's rings, or else its arrays.
struct Access {
  bool is_ring;
  int source, component, slice_offset, row_offset;
  bool is_written;  // those that are come last
  bool wraps;       // whether the ghosts of what is written will be read
};

struct Pass {
  using Kernel = void (*)(std::byte* const* pointers, const void* uniforms, Index length, double* totals);
  Kernel kernel;
  int halo;  // the slices by which it runs ahead of the last pass
  std::vector<Access> accesses;
};

// The last few slices that a pass with this `halo` has written for later ones.
struct Ring {
  int slices, halo;
};

struct Reduction {
  enum class Kind { mean, largest, total };  // a total adds to what its slot holds
  Kind kind;
  int slot;
};

// Passes that advance together. Only the last one writes arrays and reduces. A sweep without any writes
// numbers.
struct Sweep {
  using Prepare = void (*)(const double* numbers, void* uniforms, double* members_numbers);
  Prepare prepare;
  std::vector<int>
      slots;     // of the numbers that `prepare` gets: among a member's, or if negative, the constants
  int uniforms;  // how many it makes
  std::vector<Pass> passes;
  std::vector<Ring> rings;
  std::vector<Reduction> reductions;
  int reach;    // how many slices away it reads an array
  bool waits;   // whether it reads what an earlier sweep has reduced
  double cost;  // operations for each point
};

struct SweepCall {
  const Sweep* sweep;
  std::vector<int> arrays;
  std::vector<double> constants;
};

using Plan = std::vector<SweepCall>;

void fill_ghosts(const Layout&, std::byte* slice);

// Each member follows its own plan, or rests if that is null. No result depends on the threads.
void run(const Launch&, const Layout&, std::span<const Plan* const>, const Array*, Field<double> numbers);

}  // namespace acfast::generated
