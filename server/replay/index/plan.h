#pragma once

#include <span>

#include "core/util/random.h"
#include "server/replay/index/links.h"

// Follows episode links from the frames that were drawn to the rows of a sample. A plan has the
// slot of each row, or kZeroRow for padding. Many draws take one step before any takes the next, so
// that their cache misses overlap.
//
// `draws_left` is by slot, and empty without max_times_sampled. A walk stops before a frame that
// has none left, which is only stored until its sample is confirmed.
namespace forebay::server {

// Gives each start an equal part of `plan`: `burn_in` steps before it, itself, and those after it.
void PlanSlices(const Links& links, std::span<const Slot> starts, int64_t burn_in, Reach reach,
                std::span<int64_t> plan, std::span<const int32_t> draws_left);

// The most steps that any of the starts has from itself on. It stops counting at `enough`.
int64_t LongestRun(const Links& links, std::span<const Slot> starts, int64_t enough);

// One value for each row of a plan.
struct Returns {
  // A plan too: where each row's next/ columns come from.
  int64_t* last_steps;
  // Null if it is not wanted.
  float* reward;
  int64_t* steps;
  float* discount;
  // By slot, whether a return ends there in any case. It may be empty.
  std::span<const bool> stops;
};

void PlanReturns(const Links& links, std::span<const int64_t> plan, int64_t n_step, double gamma,
                 const Returns& returns, std::span<const int32_t> draws_left);

// For each row of `plan`, picks one of the steps from it to its episode's stored end, and says how
// many steps on that is. False if it would have to look at more than `steps_left`, which it lowers.
bool PlanFutures(const Links& links, std::span<const int64_t> plan, Random& random,
                 int64_t* futures, int64_t* steps, int64_t& steps_left,
                 std::span<const int32_t> draws_left);

}  // namespace forebay::server
