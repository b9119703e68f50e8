// Scratch memory.
#pragma once

#include <cstddef>
#include <memory>

#if defined(__linux__)
#include <sys/mman.h>
#endif

#include "core/number.h"

namespace acfast::cpu {

// First touching a large array costs more than a stencil on it, unless it comes in 2 MB pages.
template <class T>
void prefer_huge_pages([[maybe_unused]] T* data, [[maybe_unused]] Index count) {
#if defined(MADV_HUGEPAGE)
  constexpr std::uintptr_t page = 2 << 20;
  const auto begin = reinterpret_cast<std::uintptr_t>(data), end = begin + count * sizeof(T);
  const auto first = (begin + page - 1) / page * page, last = end / page * page;
  if (first + page < last) madvise(reinterpret_cast<void*>(first), last - first, MADV_HUGEPAGE);
#endif
}

// Rows that are an even number of cache lines apart crowd into few cache sets.
template <class T>
Index odd_lines(Index count) {
  constexpr Index line = 64 / sizeof(T);
  return (divide_up(count, line) | 1) * line;
}

// Uninitialised, aligned to a cache line, and grown on demand.
template <class T>
class Buffer {
 public:
  // Room for `count` elements. Growing loses the contents.
  T* reserve(Index count) {
    if (count > size_) {
      // Aligned by hand, because glibc fragments its heap under repeated large `aligned_alloc`s.
      memory_.reset();
      memory_.reset(new std::byte[count * sizeof(T) + 63]);
      data_ = reinterpret_cast<T*>((reinterpret_cast<std::uintptr_t>(memory_.get()) + 63) / 64 * 64);
      size_ = count;
      prefer_huge_pages(data_, count);
    }
    return data_;
  }

 private:
  std::unique_ptr<std::byte[]> memory_;
  T* data_ = nullptr;
  Index size_ = 0;
};

}  // namespace acfast::cpu
