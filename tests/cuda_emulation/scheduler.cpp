// Runs the threads of a block as fibers. ACFAST_THREAD_ORDER=reversed runs the last thread first.
#include <cuda_runtime.h>
#include <setjmp.h>
#include <ucontext.h>

#include <cstdlib>
#include <map>
#include <mutex>
#include <string_view>
#include <vector>

namespace acfast::cuda {
alignas(16) unsigned char shared_bytes[128 * 1024];
}

namespace emulation {
namespace {

constexpr unsigned warp = 32, max_threads = 1024;

struct Barrier {
  unsigned expected = 0, arrived = 0, round = 0;
};

struct Fiber {
  std::vector<char> stack;
  jmp_buf resume;
  bool running;
  double sent[2];  // by the parity of the round, so that a thread that runs ahead overwrites nothing
};

Fiber fibers[max_threads];
Barrier block, warps[max_threads / warp];
bool votes[2];
jmp_buf scheduler;
unsigned long events;
const std::function<void()>* body;
std::map<const void*, std::size_t> shared_limits;
std::mutex one_launch;

// ucontext only starts a fiber. Switching with it would cost a system call each time.
[[gnu::noinline]] void yield() {
  if (!_setjmp(fibers[threadIdx.x].resume)) _longjmp(scheduler, 1);
}

void fiber_main() {
  for (;;) {
    yield();
    (*body)();
    fibers[threadIdx.x].running = false;
    ++events;
  }
}

[[gnu::noinline]] void start(Fiber& fiber) {
  fiber.stack.resize(64 * 1024);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {fiber.stack.data(), 0, fiber.stack.size()};
  makecontext(&context, fiber_main, 0);
  if (!_setjmp(scheduler)) setcontext(&context);
}

[[gnu::noinline]] void resume(Fiber& fiber) {
  if (!_setjmp(scheduler)) _longjmp(fiber.resume, 1);
}

// A thread that has returned never arrives, so a barrier that only some reach is a deadlock.
void wait(Barrier& barrier) {
  const unsigned round = barrier.round;
  ++events;
  if (++barrier.arrived == barrier.expected) barrier.arrived = 0, ++barrier.round;
  do yield();  // also the last to arrive, so that the thread order holds after the barrier
  while (barrier.round == round);
}

bool run_block(bool reversed) {
  const unsigned threads = blockDim.x;
  block = {threads};
  for (Barrier& barrier : warps) barrier = {warp};
  for (unsigned t = 0; t < threads; ++t) fibers[t].running = true;
  for (unsigned live = threads; live > 0;) {
    const unsigned long before = events;
    live = 0;
    // A warp goes as far as it can before the next one starts.
    for (unsigned w = 0, count = (threads + warp - 1) / warp; w < count; ++w) {
      const unsigned first = (reversed ? count - 1 - w : w) * warp, size = std::min(warp, threads - first);
      for (unsigned long seen = ~0ul; seen != events;) {
        seen = events;
        for (unsigned i = 0; i < size; ++i)
          if (threadIdx.x = first + (reversed ? size - 1 - i : i); fibers[threadIdx.x].running)
            resume(fibers[threadIdx.x]);
      }
      for (unsigned i = 0; i < size; ++i) live += fibers[first + i].running;
    }
    if (live > 0 && events == before) {
      for (Fiber& fiber : fibers) fiber.stack.clear();
      return false;
    }
  }
  return true;
}

}  // namespace

bool meet_block(bool vote) {
  bool& result = votes[block.round % 2];
  result = vote && (block.arrived == 0 || result);
  wait(block);
  return result;
}

double exchange(double value, int source_lane) {
  const unsigned thread = threadIdx.x, parity = warps[thread / warp].round % 2;
  fibers[thread].sent[parity] = value;
  wait(warps[thread / warp]);
  return 0 <= source_lane && source_lane < int(warp) ? fibers[thread / warp * warp + source_lane].sent[parity]
                                                     : value;
}

void allow_shared_memory(const void* kernel, int bytes) {
  const std::lock_guard lock(one_launch);
  shared_limits[kernel] = bytes;
}

cudaError_t launch(const cudaLaunchConfig_t& config, const void* kernel,
                   const std::function<void()>& thread) {
  const std::lock_guard lock(one_launch);
  const std::size_t shared = config.dynamicSmemBytes, guard = 1024;
  if (config.gridDim.x == 0 || config.blockDim.x == 0 || config.blockDim.x > max_threads ||
      shared > std::max<std::size_t>(48 * 1024, shared_limits[kernel]))
    return cudaErrorInvalidConfiguration;

  const char* const order = std::getenv("ACFAST_THREAD_ORDER");
  const bool reversed = order && order == std::string_view("reversed");
  body = &thread, blockDim = config.blockDim;
  for (threadIdx.x = 0; threadIdx.x < blockDim.x; ++threadIdx.x)
    if (fibers[threadIdx.x].stack.empty()) start(fibers[threadIdx.x]);

  unsigned char* const memory = acfast::cuda::shared_bytes;
  for (unsigned b = 0; b < config.gridDim.x; ++b) {
    blockIdx.x = reversed ? config.gridDim.x - 1 - b : b;
    std::fill_n(memory, shared + guard, 0xff);  // NaNs, so that reading too early shows
    if (!run_block(reversed) || std::count(memory + shared, memory + shared + guard, 0xff) != guard)
      return cudaErrorLaunchFailure;
  }
  return cudaSuccess;
}

}  // namespace emulation
