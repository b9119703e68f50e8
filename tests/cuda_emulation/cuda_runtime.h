// Stands in for CUDA's header, so that csrc/cuda builds as C++ and runs on CPU tensors.
//
// Blocks run one after another, and each thread is a fiber that runs until it must wait. A missing barrier
// therefore reads stale data every time, in one thread order or the other. This checks logic, not races
// between blocks, limits of the hardware, or speed.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <numbers>

#define __global__
#define __device__
#define __shared__
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(bytes)

struct dim3 {
  unsigned x;
  dim3(unsigned x = 1) : x(x) {}
};
inline dim3 threadIdx, blockIdx, blockDim;

using cudaStream_t = void*;
enum cudaError_t { cudaSuccess, cudaErrorInvalidConfiguration, cudaErrorLaunchFailure };
enum { cudaMemcpyDeviceToHost, cudaFuncAttributeMaxDynamicSharedMemorySize };

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  std::size_t dynamicSmemBytes;
  cudaStream_t stream;
};

namespace emulation {

cudaError_t launch(const cudaLaunchConfig_t&, const void* kernel, const std::function<void()>& thread);
void allow_shared_memory(const void* kernel, int bytes);
bool meet_block(bool vote);
double exchange(double value, int source_lane);

}  // namespace emulation

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  static_assert((sizeof(Parameters) + ...) <= 4096);
  return emulation::launch(*config, reinterpret_cast<const void*>(kernel), [&] { kernel(arguments...); });
}

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel kernel, int, int bytes) {
  emulation::allow_shared_memory(reinterpret_cast<const void*>(kernel), bytes);
  return cudaSuccess;
}

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }
inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaMemsetAsync(void* to, int byte, std::size_t size, cudaStream_t) {
  return std::memset(to, byte, size), cudaSuccess;
}
inline cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t size, int, cudaStream_t) {
  return std::memcpy(to, from, size), cudaSuccess;
}
inline const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorLaunchFailure ? "a barrier diverged, or shared memory was overrun"
                                         : "invalid configuration";
}

inline void __syncthreads() { emulation::meet_block(true); }
inline bool __syncthreads_and(bool vote) { return emulation::meet_block(vote); }
inline void __syncwarp() { emulation::exchange(0, 0); }
inline double __shfl_up_sync(unsigned, double x, int by) {
  return emulation::exchange(x, threadIdx.x % 32 - by);
}
inline double __shfl_down_sync(unsigned, double x, int by) {
  return emulation::exchange(x, threadIdx.x % 32 + by);
}
inline double __shfl_xor_sync(unsigned, double x, int by) {
  return emulation::exchange(x, threadIdx.x % 32 ^ by);
}

using std::max, std::min;
inline double sinpi(double x) { return std::sin(std::numbers::pi * x); }
inline float sinpif(float x) { return float(sinpi(x)); }
