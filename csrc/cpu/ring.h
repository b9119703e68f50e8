// The cyclic reduction of `core/cyclic_reduction.h`. The lanes hold consecutive pairs of nodes, which do not
// wait for one another, so a single line runs at full speed.
#pragma once

#include "core/cyclic_reduction.h"
#include "cpu/buffer.h"
#include "cpu/transpose.h"

namespace acfast::cpu {

// A block for each node, with each entry in an array of its own. V is a double or a pack of them.
template <int Rows, int Columns = Rows>
struct BlockArray {
  template <class V>
  using Item = Block<V, Rows, Columns>;
  template <class V>
  static constexpr bool scalar = std::is_same_v<V, double>;
  using Wide = Pack<double, 2 * width<double>>;

  double* data;
  Index stride;

  ACFAST_INLINE double* entry(int e) const { return data + e * stride; }

  template <class V = double>
  ACFAST_INLINE Item<V> load(Index i) const {
    return Item<V>::build([&](int e) ACFAST_LAMBDA {
      if constexpr (scalar<V>)
        return entry(e)[i];
      else
        return V::load(entry(e) + i);
    });
  }

  template <class V>
  ACFAST_INLINE void store(Index i, const Item<V>& block) const {
    ACFAST_UNROLL
    for (int e = 0; e < block.entries; ++e)
      if constexpr (scalar<V>)
        entry(e)[i] = block.entry[e];
      else
        block.entry[e].store(entry(e) + i);
  }

  // Nodes 2k and 2k + 1.
  template <class V>
  ACFAST_INLINE void load_pair(Index k, Item<V>& even, Item<V>& odd) const {
    ACFAST_UNROLL
    for (int e = 0; e < even.entries; ++e)
      if constexpr (scalar<V>) {
        even.entry[e] = entry(e)[2 * k], odd.entry[e] = entry(e)[2 * k + 1];
      } else {
        const Wide both = unzip<double>(Wide::load(entry(e) + 2 * k));
        even.entry[e].part[0] = both.part[0], odd.entry[e].part[0] = both.part[1];
      }
  }

  template <class V>
  ACFAST_INLINE void store_pair(Index k, const Item<V>& even, const Item<V>& odd) const {
    ACFAST_UNROLL
    for (int e = 0; e < even.entries; ++e)
      if constexpr (scalar<V>)
        entry(e)[2 * k] = even.entry[e], entry(e)[2 * k + 1] = odd.entry[e];
      else
        zip<Wide>(even.entry[e], odd.entry[e]).store(entry(e) + 2 * k);
  }
};

template <int B>
class Ring {
  using V = Pack<double>;
  static constexpr int W = width<double>;

 public:
  // The caller fills these. `factor` uses up the first two, and `solve` turns the third from f into z.
  BlockArray<B> row_sums, links;
  BlockArray<B, 1> values;

  explicit Ring(Index n) {
    Index eliminated = 0;
    for (; n > 1; n -= n / 2) level_[levels_++] = {n, eliminated}, eliminated += round_up(n / 2, W);
    level_[levels_] = {1, eliminated};
    const Index stride = odd_lines<double>(std::max(level_[0].nodes, eliminated + 1));
    double* next = memory_.reserve((5 * B * B + 2 * B) * stride);
    for (auto* array : {&row_sums, &links, &inverse_, &below_, &above_})
      *array = {next, stride}, next += B * B * stride;
    for (auto* array : {&values, &partial_}) *array = {next, stride}, next += B * stride;
  }

  void factor(double least_pivot) {
    for (int l = 0; l < levels_; ++l) {
      const Level level = level_[l];
      halve(level, row_sums,
            [=, links = links, inverse = inverse_, below = below_, above = above_]<class U>(
                Index k, const Block<U, B>& row_sum) ACFAST_LAMBDA {
              Block<U, B> link_below, link_above;
              links.load_pair(k, link_below, link_above);
              const Elimination<U, B> node(row_sum, link_below, link_above, least_pivot);
              inverse.store(level.first + k, node.inverse);
              below.store(level.first + k, node.below), above.store(level.first + k, node.above);
              links.store(k, node.below * link_above);
              return std::pair(node.below * node.row_sum, node.above * node.row_sum);
            });
      if (level.nodes % 2) links.store(level.nodes / 2, links.load(level.nodes - 1));
    }
    inverse_.store(level_[levels_].first,
                   Elimination<double, B>(row_sums.load(0), {}, {}, least_pivot).inverse);
  }

  void solve() {
    for (int l = 0; l < levels_; ++l)
      halve(level_[l], values,
            [first = level_[l].first, partial = partial_, inverse = inverse_, below = below_,
             above = above_]<class U>(Index k, const Block<U, B, 1>& f) ACFAST_LAMBDA {
              partial.store(first + k, inverse.template load<U>(first + k) * f);
              return std::pair(below.template load<U>(first + k) * f, above.template load<U>(first + k) * f);
            });
    values.store(0, inverse_.load(level_[levels_].first) * values.load(0));
    for (int l = levels_ - 1; l >= 0; --l) substitute(level_[l]);
  }

  // By Sylvester's law of inertia, they are those of the pivots.
  Index negative_eigenvalues() const {
    Index count = 0;
    for (int l = 0; l <= levels_; ++l)
      for (Index k = 0; k < std::max<Index>(level_[l].nodes / 2, 1); ++k)
        count += acfast::negative_eigenvalues(inverse_.load(level_[l].first + k));
    return count;
  }

 private:
  struct Level {
    Index nodes, first;  // the place of its first odd node among all that are eliminated
  };

  // Leaves the even nodes of `array` at its front. Each gains what `eliminate(k, odd node)` returns for the
  // nodes below and above that odd one.
  template <int Columns, class Eliminate>
  ACFAST_NOINLINE static void halve(Level level, const BlockArray<B, Columns> array,
                                    const Eliminate eliminate) {
    constexpr auto one_lane_up = [](int i) { return W - 1 + i; };
    const Index pairs = level.nodes / 2;
    Index k = 0;
    Block<V, B, Columns> before{};
    for (; k + W <= pairs; k += W) {
      Block<V, B, Columns> even, odd;
      array.load_pair(k, even, odd);
      const auto gain = eliminate(k, odd);
      array.store(k, even + gain.first + even.build([&](int e) ACFAST_LAMBDA {
        V carried;
        carried.part[0] = shuffle<one_lane_up>(before.entry[e].part[0], gain.second.entry[e].part[0]);
        return carried;
      }));
      before = gain.second;
    }
    auto carried = Block<double, B, Columns>::build([&](int e) { return before.entry[e].part[0][W - 1]; });
    for (; k < pairs; ++k) {
      const auto gain = eliminate(k, array.load(2 * k + 1));
      array.store(k, array.load(2 * k) + gain.first + carried);
      carried = gain.second;
    }
    const Index next = 2 * pairs % level.nodes;
    array.store(next / 2, array.load(next) + carried);
  }

  // From the values of the even nodes to those of all. Going downwards overwrites none that is still needed.
  ACFAST_NOINLINE void substitute(Level level) const {
    const auto z = values, partial = partial_;
    const auto below = below_, above = above_;
    const auto visit = [&]<class U>(Index k, U) ACFAST_LAMBDA {
      const auto even = z.template load<U>(k);
      z.store_pair(k, even,
                   partial.template load<U>(level.first + k) +
                       below.template load<U>(level.first + k).transposed() * even +
                       above.template load<U>(level.first + k).transposed() * z.template load<U>(k + 1));
    };
    Index k = level.nodes / 2;
    level.nodes % 2 ? z.store(2 * k, z.load(k)) : z.store(k, z.load(0));
    while (k % W) visit(--k, 0.0);
    while (k > 0) visit(k -= W, V(0));
  }

  Level level_[64];
  int levels_ = 0;
  Buffer<double> memory_;
  BlockArray<B> inverse_, below_, above_;
  BlockArray<B, 1> partial_;  // the inverse pivot times f
};

}  // namespace acfast::cpu
