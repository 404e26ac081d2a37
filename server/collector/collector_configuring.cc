// Changes to the options of a collector that exists.

#include <algorithm>

#include "server/collector/collector.h"

namespace forebay::server {

Status Collector::Configure(const v1::CollectorOptions& wanted, const OptionNames& names) {
  FOREBAY_TRY(closed_);
  const StatusOr<v1::CollectorOptions> next = WithChanges(state_.options, wanted, names);
  FOREBAY_TRY(Named(next.status()));
  // A round that is under way has its own copy of what it needs.
  state_.options = *next;
  state_.registry.SetStallTimeout(FromSeconds(next->stall_timeout()));
  // Orders carry GatherSeconds(), which follows from the options.
  for (Worker& worker : state_.registry.workers()) {
    if (worker.connected()) worker.session.link->OrdersChanged();
  }
  Advance();
  // Their streams end if the collector has finished now.
  WakeSamplers();
  return OkStatus();
}

int64_t Collector::LargestStep() const {
  int64_t largest = 0;
  for (const Worker& worker : state_.registry.workers()) {
    if (!worker.evaluates() && (worker.ready() || worker.resuming())) {
      largest = std::max<int64_t>(largest, worker.session.layout.envs);
    }
    for (const Chunk& chunk : worker.queue.chunks()) {
      largest = std::max<int64_t>(largest, chunk.layout.envs);
    }
  }
  return largest;
}

}  // namespace forebay::server
