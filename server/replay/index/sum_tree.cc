#include "server/replay/index/sum_tree.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>

namespace forebay::server {
namespace {

// Pairwise, so that the additions need not wait for each other.
double SumOfFour(const double* masses) { return (masses[0] + masses[1]) + (masses[2] + masses[3]); }
double SumOfEight(const double* masses) { return SumOfFour(masses) + SumOfFour(masses + 4); }

// Of those above kNegligible, or else 0. Masses are in the order of their bits, and the subtraction
// wraps the others round to the top, which spares a branch for each.
double SmallestOfEight(const double* masses) {
  constexpr uint64_t kFirst = std::bit_cast<uint64_t>(SumTree::kNegligible) + 1;
  const auto rank = [masses](int i) { return std::bit_cast<uint64_t>(masses[i]) - kFirst; };
  const auto of_two = [&](int i) { return std::min(rank(i), rank(i + 1)); };
  const uint64_t least = std::min(std::min(of_two(0), of_two(2)), std::min(of_two(4), of_two(6)));
  const auto smallest = std::bit_cast<double>(least + kFirst);
  return smallest > SumTree::kNegligible ? smallest : 0;
}

// Returns 1, and takes `left` off the target, if the target lies beyond it. It has no branch, since
// the processor would guess wrong half of the time.
int64_t Passes(double left, double& target) {
  const int64_t passes = left <= target ? 1 : 0;
  target -= std::bit_cast<double>(std::bit_cast<int64_t>(left) & -passes);
  return passes;
}

}  // namespace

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
      sums_[level][node] = SumOfEight(&sums_[level - 1][node * kFanOut]);
      smallest_[level][node] = SmallestOfEight(&smallest_[level - 1][node * kFanOut]);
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
      double target = targets[i];
      int64_t child = 4 * Passes(SumOfFour(children), target);
      child += 2 * Passes(children[child] + children[child + 1], target);
      child += Passes(children[child], target);
      // Rounding can leave a target at the very end.
      for (; children[child] == 0; --child) target = std::numeric_limits<double>::max();
      targets[i] = target;
      slots[i] = slots[i] * kFanOut + static_cast<Slot>(child);
      if (level > 0) __builtin_prefetch(&sums_[level - 1][slots[i] * kFanOut]);
    }
  }
}

}  // namespace forebay::server
