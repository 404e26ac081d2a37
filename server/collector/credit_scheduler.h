#pragma once

#include "server/collector/worker_registry.h"

namespace forebay::server {

// Changes workers' orders, and shares the warm-up's random steps out along with their credit.
// Not thread-safe.
class CreditScheduler {
 public:
  CreditScheduler(WorkerRegistry& registry, int64_t random_frames)
      : registry_(registry), random_frames_due_(random_frames) {}

  // Both raise a ready worker's credit until it and the queued steps come to `steps`.

  // The warm-up is planned ahead, so that a seed fixes it. What is left of it is split among
  // `sharers`: this worker and those about to be given credit after it.
  void GrantForRound(Worker& worker, int64_t steps, int64_t sharers);

  // There is no telling whose frames come first, so all credit is random until the warm-up's
  // frames have arrived. It comes in portions meanwhile, which keeps the overshoot small.
  void GrantFreely(Worker& worker, int64_t steps);

  // Takes its credit away, and asks for the steps it has finished.
  static void Stop(Worker& worker);
  static void Offer(Worker& worker, const WeightsPtr& weights);

  void CountReceived(const Chunk& chunk);

  // What is left of the warm-up.
  int64_t random_frames_due() const { return std::max<int64_t>(random_frames_due_, 0); }
  void set_random_frames_due(int64_t frames) { random_frames_due_ = frames; }

 private:
  int64_t UnassignedRandomFrames() const;

  WorkerRegistry& registry_;
  int64_t random_frames_due_;
};

}  // namespace forebay::server
