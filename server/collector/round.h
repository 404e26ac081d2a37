#pragma once

#include <optional>
#include <vector>

#include "server/collector/credit_scheduler.h"
#include "server/collector/frame_counter.h"

namespace forebay::server {

// One synchronous round, from "go" until it is known how many of each worker's queued steps make
// the batch. Not thread-safe.
class Round {
 public:
  // `share` is T. Steps already queued count first. `newest_weights` is followed as it changes.
  Round(const v1::CollectorOptions& options, bool elastic, int64_t envs, int64_t share,
        const WeightsPtr& newest_weights, WorkerRegistry& registry, CreditScheduler& credits);

  // Counts what has arrived, and gives or takes credit. Returns true when the round is over, which
  // it never is without a frame.
  bool Advance(Time now);
  // When Advance must next be called, if nothing happens before.
  Time deadline() const { return grace_end_.value_or(kNever); }

  // By worker.
  const std::vector<int64_t>& steps() const { return steps_; }
  int64_t carried_frames() const { return carried_frames_; }
  bool preempted() const { return grace_end_.has_value(); }

 private:
  void Count();
  void Grant();
  void StopAll();
  bool Spent(const Worker& worker) const { return steps_[worker.index] == most_steps_; }
  bool LiveWorkersSpent() const;
  bool AwaitsAnswer() const;

  const bool elastic_;
  const bool preemptive_;
  const Duration grace_;
  const int64_t envs_;
  // The most that one worker gives.
  const int64_t most_steps_;
  const WeightsPtr& newest_weights_;
  WorkerRegistry& registry_;
  CreditScheduler& credits_;
  FrameCounter counter_;
  std::vector<int64_t> steps_;
  int64_t carried_frames_ = 0;
  std::optional<Time> grace_end_;
  // The workers whose answer to the stop is worth the grace.
  std::vector<const Worker*> awaited_;
};

}  // namespace forebay::server
