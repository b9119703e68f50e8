// The threads of one call. How work is cut up never changes a result: only who computes it.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <thread>

#include "kernels.h"

namespace acfast::cpu {

// Sets this thread's floating-point mode while it lives.
class FloatingPointMode {
 public:
  // The present mode, but with subnormals taken for zero. Decaying recurrences make them, and some processors
  // take a hundred cycles over each.
  static FloatingPointMode flushing();

  FloatingPointMode(const FloatingPointMode&) = delete;
  ~FloatingPointMode();

  // The mode that this one replaced.
  FloatingPointMode previous() const { return FloatingPointMode(saved_); }

 private:
  explicit FloatingPointMode(std::uint64_t mode);

  std::uint64_t saved_;
};

// Lets every thread of a call learn of Ctrl-C, which only the calling thread may ask about.
class Watch {
 public:
  explicit Watch(const Launch& launch) : host_(launch.host) {}
  void check();  // throws Interrupted
  void stop() { stopped_ = true; }

  // The calling thread flushes subnormals during a call. It has to stop that wherever it runs code that is
  // not a kernel's, or may start a thread, which would inherit the mode and keep it.
  FloatingPointMode callers_mode() const { return mode_.previous(); }

 private:
  Host& host_;
  std::atomic<bool> stopped_ = false;
  std::thread::id caller_ = std::this_thread::get_id();
  std::chrono::steady_clock::time_point next_{};
  FloatingPointMode mode_ = FloatingPointMode::flushing();
};

class Team {
 public:
  // As many of `threads` as pay off when they meet after every `points` points of light work.
  Team(Watch& watch, int threads, double points)
      : watch_(watch), size_(int(std::max(1.0, std::min<double>(threads, points / points_per_thread)))) {}

  int size() const { return size_; }

  // Calls `body(thread, begin, end)` on even shares of `count` items.
  template <class Body>
  void split(Index count, Body body) {
    if (size_ == 1 || count == 1) return body(0, Index(0), count);
    fork(count, std::ref(body), false);
  }

  // Calls `body(team, begin, end)` on shares of `count` long jobs. Threads take whole jobs, each as a team
  // of one. If a job is worth several threads, at `points` between meetings, they do the leftover together.
  template <class Body>
  void share(Index count, double points, Body body) {
    Team together(watch_, size_, points);
    const Index leftover = count - taken_alone(count, points);
    auto alone = [&](int, Index begin, Index end) {
      Team one(watch_, 1, 0);
      body(one, begin, end);
    };
    if (size_ == 1 || count - leftover == 1)
      alone(0, 0, count - leftover);
    else if (count > leftover)
      fork(count - leftover, std::ref(alone), true);
    if (leftover > 0) body(together, count - leftover, count);
  }

  // How many of those jobs are not left over.
  Index taken_alone(Index count, double points) const {
    return count % size_ < Team(watch_, size_, points).size_ ? count - count % size_ : count;
  }

  // To be called between passes, with the points that they covered. Throws Interrupted after Ctrl-C.
  void progress(Index points) {
    if ((unchecked_ += points + 256) < (1 << 20)) return;
    unchecked_ = 0;
    watch_.check();
  }

 private:
  static constexpr double points_per_thread = 16384;

  void fork(Index count, const std::function<void(int, Index, Index)>& body, bool keep_watch);

  Watch& watch_;
  int size_;
  Index unchecked_ = 0;
};

}  // namespace acfast::cpu
