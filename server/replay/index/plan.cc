#include "server/replay/index/plan.h"

#include <algorithm>
#include <vector>

#include "core/device/gather.h"

namespace forebay::server {

static_assert(kNoSlot == kZeroRow, "a missing link goes into a plan as padding");

namespace {

// So few that a walk's last cache line is still there at its next step.
constexpr size_t kWalksAtOnce = 128;

Slot UnlessSpent(Slot slot, std::span<const int32_t> draws_left) {
  return draws_left.empty() || slot == kNoSlot || draws_left[slot] > 0 ? slot : kNoSlot;
}

// As PlanReturns, for the rows from `first` on.
void WalkReturns(const Links& links, std::span<const int64_t> plan, size_t first, int64_t n_step,
                 double gamma, const Returns& returns, std::span<const int32_t> draws_left) {
  struct Walk {
    size_t row;
    Slot slot;
    double sum;
  };
  const auto finish = [&returns](const Walk& walk, int64_t steps, double discount) {
    returns.last_steps[walk.row] = walk.slot;
    if (returns.reward != nullptr) returns.reward[walk.row] = static_cast<float>(walk.sum);
    returns.steps[walk.row] = steps;
    returns.discount[walk.row] = static_cast<float>(discount);
  };
  std::vector<Walk> going;
  going.reserve(plan.size() - first);
  for (size_t row = first; row < plan.size(); ++row) {
    const Walk walk = {row, static_cast<Slot>(plan[row]), 0};
    walk.slot == kNoSlot ? finish(walk, 0, 0) : going.push_back(walk);
  }
  double discount = 1;
  for (int64_t steps = 1; !going.empty(); ++steps, discount *= gamma) {
    for (const Walk& walk : going) __builtin_prefetch(&links[walk.slot]);
    size_t kept = 0;
    for (Walk walk : going) {
      const Link& link = links[walk.slot];
      walk.sum += discount * link.reward;
      if (steps == n_step || UnlessSpent(link.After(), draws_left) == kNoSlot ||
          (!returns.stops.empty() && returns.stops[walk.slot])) {
        finish(walk, steps, link.terminated ? 0 : discount * gamma);
      } else {
        going[kept++] = {walk.row, link.after, walk.sum};
      }
    }
    going.resize(kept);
  }
}

}  // namespace

void PlanSlices(const Links& links, std::span<const Slot> starts, int64_t burn_in, Reach reach,
                std::span<int64_t> plan, std::span<const int32_t> draws_left) {
  const int64_t length = std::ssize(plan) / std::ssize(starts);
  const auto follow = [&](int64_t from, int64_t to, auto way) {
    for (int64_t first = 0; first < std::ssize(plan); first += length) {
      const auto slot = static_cast<Slot>(plan[first + from]);
      plan[first + to] = slot == kNoSlot ? kNoSlot : UnlessSpent(way(links[slot]), draws_left);
    }
  };
  for (size_t i = 0; i < starts.size(); ++i) plan[i * length + burn_in] = starts[i];
  for (int64_t step = burn_in; step > 0; --step)
    follow(step, step - 1, [reach](const Link& link) { return link.Before(reach); });
  for (int64_t step = burn_in; step + 1 < length; ++step)
    follow(step, step + 1, [reach](const Link& link) { return link.After(reach); });
}

int64_t LongestRun(const Links& links, std::span<const Slot> starts, int64_t enough) {
  int64_t steps = 0;
  for (std::vector<Slot> going(starts.begin(), starts.end()); !going.empty() && steps < enough;
       ++steps) {
    for (Slot& slot : going) slot = links[slot].After();
    std::erase(going, kNoSlot);
  }
  return steps;
}

void PlanReturns(const Links& links, std::span<const int64_t> plan, int64_t n_step, double gamma,
                 const Returns& returns, std::span<const int32_t> draws_left) {
  for (size_t first = 0; first < plan.size(); first += kWalksAtOnce) {
    WalkReturns(links, plan.first(std::min(plan.size(), first + kWalksAtOnce)), first, n_step,
                gamma, returns, draws_left);
  }
}

// Reservoir sampling, which needs one walk and not the length beforehand. After a walk has picked
// its i-th step, the next to replace that one is step i / u + 1, with u uniform in (0, 1].
bool PlanFutures(const Links& links, std::span<const int64_t> plan, Random& random,
                 int64_t* futures, int64_t* steps, int64_t& steps_left,
                 std::span<const int32_t> draws_left) {
  struct Walk {
    size_t row;
    Slot slot;
    double next_pick;
  };
  std::vector<Walk> going;
  for (size_t row = 0; row < plan.size();) {
    for (; row < plan.size() && going.size() < kWalksAtOnce; ++row) {
      futures[row] = kZeroRow;
      steps[row] = 0;
      if (plan[row] != kZeroRow) going.push_back({row, static_cast<Slot>(plan[row]), 0});
    }
    for (int64_t seen = 1; !going.empty(); ++seen) {
      steps_left -= std::ssize(going);
      if (steps_left < 0) return false;
      for (Walk& walk : going) {
        if (static_cast<double>(seen) > walk.next_pick) {
          futures[walk.row] = walk.slot;
          steps[walk.row] = seen - 1;
          walk.next_pick = static_cast<double>(seen) / (1 - random.Uniform());
        }
        walk.slot = UnlessSpent(links[walk.slot].After(), draws_left);
      }
      std::erase_if(going, [](const Walk& walk) { return walk.slot == kNoSlot; });
    }
  }
  return true;
}

}  // namespace forebay::server
