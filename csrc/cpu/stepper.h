// A stepper advances one group of members at a time, and keeps its scratch memory for the next.
#pragma once

#include <memory>

#include "cpu/team.h"

namespace acfast::cpu {

// Consecutive members that are solved together.
struct Group {
  Index first, count;
};

template <class T>
class Stepper {
 public:
  virtual ~Stepper() = default;

  // The fields start at the group's first member, and may be the same. There is at least one step.
  virtual void advance(Group, Field<const T> u, Field<T> out, Index steps) = 0;

  // Carries a cotangent back through the steps from `u`, if this stepper has a way of its own to do so.
  virtual bool pull_back(Group, Field<const T> /*u*/, Field<const T> /*cotangent*/, Field<T>,
                         Index /*steps*/) {
    return false;
  }
};

// How a batch is stepped. It depends on the shapes alone, so no result depends on the thread count.
template <class T>
struct Strategy {
  Index group_size;
  std::unique_ptr<Stepper<T>> (*make)(const Grid&, const ImexEuler&, Team&);
};

template <class T>
Strategy<T> line_strategy(const Grid&, Index members);

template <class T>
std::unique_ptr<Stepper<T>> make_small_grids(const Grid&, const ImexEuler&, Team&);

template <class T>
Strategy<T> volume_strategy(const Grid&, Index members);

}  // namespace acfast::cpu
