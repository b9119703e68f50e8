#include "cpu/team.h"

#if defined(_OPENMP)
#include <omp.h>
#include <pthread.h>
#endif
#if defined(__SSE2__)
#include <xmmintrin.h>
#endif

const bool acfast::takes_cuda_tensors = false;

namespace acfast::cpu {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

namespace {

#if defined(__SSE2__)
constexpr std::uint64_t flush_bits = 0x8040;
std::uint64_t read_mode() { return _mm_getcsr(); }
void write_mode(std::uint64_t mode) { _mm_setcsr(unsigned(mode)); }
#elif defined(__aarch64__)
constexpr std::uint64_t flush_bits = 1 << 24;
std::uint64_t read_mode() {
  std::uint64_t mode;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void write_mode(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
constexpr std::uint64_t flush_bits = 0;
std::uint64_t read_mode() { return 0; }
void write_mode(std::uint64_t) {}
#endif

}  // namespace

FloatingPointMode::FloatingPointMode(std::uint64_t mode) : saved_(read_mode()) { write_mode(mode); }
FloatingPointMode::~FloatingPointMode() { write_mode(saved_); }
FloatingPointMode FloatingPointMode::flushing() { return FloatingPointMode(read_mode() | flush_bits); }

void Watch::check() {
  if (!stopped_ && std::this_thread::get_id() == caller_ && Clock::now() > next_) {
    // Asking takes the GIL, so a short call never does. It also runs Python's signal handlers.
    const auto mode = callers_mode();
    if (next_ != Clock::time_point{} && host_.interrupted()) stop();
    next_ = Clock::now() + 100ms;
  }
  if (stopped_) throw Interrupted();
}

#if defined(_OPENMP)

namespace {

// A forked child would wait for pool threads that it does not have, so the pool is dismissed first.
const int fork_guard = pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);

}  // namespace

void Team::fork(Index count, const std::function<void(int, Index, Index)>& body, bool keep_watch) {
  std::exception_ptr error;
  std::atomic<int> finished = 0;
  const auto guarded = [&](auto work) {
    try {
      work();
    } catch (...) {
#pragma omp critical(acfast_error)
      if (!error) error = std::current_exception();
      watch_.stop();
    }
  };
  const auto inherited = watch_.callers_mode();
#pragma omp parallel num_threads(size_)
  {
    const auto mode = FloatingPointMode::flushing();
    const int thread = omp_get_thread_num(), threads = omp_get_num_threads();
    const Index begin = count * thread / threads, end = count * (thread + 1) / threads;
    if (begin < end) guarded([&] { body(thread, begin, end); });
    if (keep_watch) ++finished;
    if (keep_watch && thread == 0)
      guarded([&] {
        for (const auto start = Clock::now(); finished < threads; watch_.check())
          Clock::now() < start + 20ms ? std::this_thread::yield() : std::this_thread::sleep_for(200us);
      });
  }
  if (error) std::rethrow_exception(error);
}

#else

void Team::fork(Index count, const std::function<void(int, Index, Index)>& body, bool) { body(0, 0, count); }

#endif

}  // namespace acfast::cpu
