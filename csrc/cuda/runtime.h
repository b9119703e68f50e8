// Launching kernels: on the tensors' device and torch's current stream, with torch's memory, and checked.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "kernels.h"

namespace acfast::cuda {

constexpr int warp = 32;
constexpr unsigned all_lanes = 0xffffffff;

// What a block may take on every card from sm_80 on.
constexpr Index max_shared_bytes = 96 * 1024;

extern __shared__ __align__(16) unsigned char shared_bytes[];

template <class T>
__device__ T* shared_memory() {
  return reinterpret_cast<T*>(shared_bytes);
}

__device__ inline Index global_thread() { return Index(blockIdx.x) * blockDim.x + threadIdx.x; }

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that the next call does not inherit it
  throw std::runtime_error(std::string("acfast: CUDA error: ") + cudaGetErrorString(status));
}

struct Shape {
  Index blocks;
  int threads;
  Index shared_bytes = 0;
};

// The device of one call, which is current while this lives.
class Device {
 public:
  explicit Device(const Launch& launch) : host(launch.host), stream_(host.stream()) {
    check(cudaGetDevice(&previous_));
    check(cudaSetDevice(stream_.device));
  }
  Device(const Device&) = delete;
  ~Device() {
    if (previous_ != stream_.device) cudaSetDevice(previous_);
  }

  Host& host;

  template <class... Parameters, class... Arguments>
  void launch(void (*kernel)(Parameters...), Shape shape, const Arguments&... arguments) const {
    if (shape.blocks > 0x7fffffff) throw std::invalid_argument("the batch is too large for one CUDA launch");
    if (shape.shared_bytes > 48 * 1024)
      check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, int(max_shared_bytes)));
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3(unsigned(shape.blocks));
    config.blockDim = dim3(shape.threads);
    config.dynamicSmemBytes = std::size_t(shape.shared_bytes);
    config.stream = stream();
    check(cudaLaunchKernelEx(&config, kernel, arguments...));
  }

  template <class T>
  T* scratch(Index count) const {
    return static_cast<T*>(host.scratch(count * Index(sizeof(T))));
  }

  template <class T>
  void clear(T* data, Index count) const {
    check(cudaMemsetAsync(data, 0, count * sizeof(T), stream()));
  }

  // Waits for the stream.
  template <class T>
  T read(const T* data) const {
    T value;
    check(cudaMemcpyAsync(&value, data, sizeof(T), cudaMemcpyDeviceToHost, stream()));
    check(cudaStreamSynchronize(stream()));
    return value;
  }

  // To be called between launches. Throws Interrupted after Ctrl-C.
  void progress() {
    if (++launches_ % 64 == 0 && host.interrupted()) throw Interrupted();
  }

 private:
  cudaStream_t stream() const { return static_cast<cudaStream_t>(stream_.handle); }

  Stream stream_;
  int previous_ = 0;
  Index launches_ = 0;
};

}  // namespace acfast::cuda
