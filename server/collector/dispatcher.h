#pragma once

#include "server/collector/roster.h"

namespace forebay::server {

// Changes workers' orders, and shares the warm-up's random steps out along with their credit.
// Not thread-safe.
class Dispatcher {
 public:
  Dispatcher(const Roster& roster, int64_t random_frames)
      : roster_(roster), random_frames_due_(random_frames) {}

  // Raises a ready worker's credit until it and the queued steps come to `steps`. What is left of
  // the warm-up is split among `sharers`: this worker and those about to be given credit after it.
  void Grant(Worker& worker, int64_t steps, int64_t sharers = 1);

  // Takes its credit away, and asks for the steps it has finished.
  static void Stop(Worker& worker);
  static void Offer(Worker& worker, const WeightsPtr& weights);

  void CountReceived(const Chunk& chunk);

 private:
  int64_t UnassignedRandomFrames() const;

  const Roster& roster_;
  int64_t random_frames_due_;
};

}  // namespace forebay::server
