#pragma once

#include <deque>
#include <queue>

#include "server/collector/mode.h"

namespace forebay::server {

// Stores frames as they arrive. A worker's credit is renewed only as its frames are stored, so a
// table that makes writers wait stops the workers. The workers that wait get even shares of frames.
class AsyncTableMode final : public Mode {
 public:
  explicit AsyncTableMode(CollectorState& state);

  StatusOr<int64_t> CheckWorker(EnvLayout layout) const override;
  Status Advance() override;
  void Stop() override;
  // It makes no batches, and the collector does not ask.
  StatusOr<std::optional<Batch>> TakeBatch() override { return std::optional<Batch>(); }
  std::string WaitReason() const override { return {}; }
  void Describe(v1::CollectorStatus& /*status*/) const override {}

 private:
  // The workers that have frames waiting, as their stored_ and their index. The least comes first.
  using Turn = std::pair<int64_t, int>;
  using Turns = std::priority_queue<Turn, std::vector<Turn>, std::greater<>>;

  bool TablesAdmit() const;
  bool AskForTurn();
  Turns WaitingWorkers();
  int64_t StepsToStore(const Worker& worker) const;
  Status Store();
  double FramesAheadPerWorker() const;
  int64_t StepsAhead(const Worker& worker, double most_frames) const;
  void Grant();

  CollectorState& state_;
  const int64_t max_lag_;
  // By worker: the frames stored, raised where need be to within max_lag_ of front_.
  std::vector<int64_t> stored_;
  // The highest of those with which a worker has had its turn.
  int64_t front_ = 0;
  // By table. The collector stands only in the line of the table that held it last, since two
  // collectors that each came first at one table would wait for each other.
  std::deque<WaitingLine::Place> places_;
  size_t line_ = 0;
  // By table: set while it holds frames back.
  std::vector<std::optional<WaitCounter::Waiter>> held_;
};

}  // namespace forebay::server
