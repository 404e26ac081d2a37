#include "server/replay/index/sum_tree.h"

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>

namespace forebay::server {

SumTree::SumTree(int64_t slots, Arena& arena) {
  for (int64_t nodes = slots; sums_.size() < 2 || sums_.back().size() > 1;) {
    const bool root = nodes == 1 && !sums_.empty();
    nodes = CeilDivide(nodes, kFanOut);
    const int64_t padded = root ? 1 : nodes * kFanOut;
    sums_.push_back(arena.Take<double>(padded));
    smallest_.push_back(smallest_.empty() ? sums_[0] : arena.Take<double>(padded));
  }
}

void SumTree::Set(Slot slot, double mass) {
  constexpr size_t kMaxStale = 4096;
  sums_[0][slot] = mass;
  if (stale_.empty() || stale_.back() != slot / kFanOut) stale_.push_back(slot / kFanOut);
  if (stale_.size() >= kMaxStale) Settle();
}

void SumTree::Settle() {
  constexpr double kNone = std::numeric_limits<double>::infinity();
  for (size_t level = 1; level < sums_.size() && !stale_.empty(); ++level) {
    // Near the root, scattered leaves would have the same few nodes summed again and again.
    if (const size_t nodes = sums_[level - 1].size() / kFanOut; nodes < stale_.size()) {
      stale_.resize(nodes);
      std::iota(stale_.begin(), stale_.end(), 0);
    }
    for (const Slot node : stale_) {
      __builtin_prefetch(&sums_[level - 1][node * kFanOut]);
      __builtin_prefetch(&smallest_[level - 1][node * kFanOut]);
    }
    for (Slot& node : stale_) {
      double sum = 0;
      double smallest = kNone;
      for (int64_t child = node * kFanOut; child < (node + 1) * kFanOut; ++child) {
        sum += sums_[level - 1][child];
        const double below = smallest_[level - 1][child];
        smallest = std::min(smallest, below > kNegligible ? below : kNone);
      }
      sums_[level][node] = sum;
      smallest_[level][node] = smallest == kNone ? 0 : smallest;
      node /= kFanOut;
    }
    stale_.erase(std::unique(stale_.begin(), stale_.end()), stale_.end());
  }
  stale_.clear();
}

double SumTree::Total() {
  Settle();
  return sums_.back()[0];
}

double SumTree::Smallest() {
  Settle();
  return std::max(smallest_.back()[0], kNegligible);
}

// All targets go down a level before any goes further, so that their cache misses overlap.
void SumTree::Find(std::span<double> targets, std::span<Slot> slots) {
  Settle();
  std::fill(slots.begin(), slots.end(), 0);
  for (size_t level = sums_.size() - 1; level-- > 0;) {
    for (size_t i = 0; i < slots.size(); ++i) {
      const double* const children = &sums_[level][slots[i] * kFanOut];
      std::array<double, kFanOut + 1> before = {};
      int child = 0;
      for (int c = 0; c < kFanOut; ++c) {
        before[c + 1] = before[c] + children[c];
        child += before[c + 1] <= targets[i] ? 1 : 0;
      }
      // Rounding can leave a target at the very end.
      while (child == kFanOut || children[child] == 0) --child;
      targets[i] -= before[child];
      slots[i] = slots[i] * kFanOut + child;
      if (level > 0) __builtin_prefetch(&sums_[level - 1][slots[i] * kFanOut]);
    }
  }
}

}  // namespace forebay::server
