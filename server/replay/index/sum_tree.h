#pragma once

#include <span>
#include <vector>

#include "server/replay/index/slots.h"

namespace forebay::server {

// The masses of a table's slots, with their total and the smallest. A node is always summed afresh
// from its children, never adjusted by a difference, so rounding errors cannot build up.
class SumTree {
 public:
  // Stands in for a frame's mass of 0. It is as good as never drawn beside a real mass, and does
  // not count as the smallest; yet if all frames have it, they are equally likely.
  static constexpr double kNegligible = 1e-300;

  SumTree(int64_t slots, Arena& arena);

  double mass(Slot slot) const { return sums_[0][slot]; }
  // 0 for an empty slot.
  void Set(Slot slot, double mass);

  double Total();
  // kNegligible if there is none above that.
  double Smallest();

  // For each target, from 0 to the total, the slot at which the running sum passes it. That is
  // never an empty one. The targets are overwritten.
  void Find(std::span<double> targets, std::span<Slot> slots);

 private:
  // One cache line of children.
  static constexpr int kFanOut = 8;

  void Settle();

  // From the leaves to the root. Both share the leaves.
  std::vector<std::span<double>> sums_;
  std::vector<std::span<double>> smallest_;
  // The parents of the leaves set since the last Settle.
  std::vector<Slot> stale_;
};

}  // namespace forebay::server
