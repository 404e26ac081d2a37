#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace forebay::server {

// The trajectory ids and worker seeds that collectors have used in one table. It outlives them, so
// a collector that is made again, or a second one with the same seed, repeats neither.
struct CollectorIds {
  int32_t NextIncarnation(size_t worker) const {
    return worker < next_incarnations.size() ? next_incarnations[worker] : 0;
  }

  void UseIncarnation(size_t worker, int32_t incarnation) {
    next_incarnations.resize(std::max(next_incarnations.size(), worker + 1));
    next_incarnations[worker] = std::max(next_incarnations[worker], incarnation + 1);
  }

  int64_t next_traj_id = 0;
  // By worker index, which is mixed into a worker's seeds together with its incarnation.
  std::vector<int32_t> next_incarnations;
};

}  // namespace forebay::server
