#pragma once

#include <deque>

#include "server/collector/mode.h"

namespace forebay::server {

// Each worker fills a batch of its own, and begins the next when the trainer has taken it.
class AsyncBatchMode final : public Mode {
 public:
  explicit AsyncBatchMode(CollectorState& state) : state_(state) {}

  StatusOr<int64_t> CheckWorker(EnvLayout layout) const override;
  Status Advance() override;
  StatusOr<std::optional<Batch>> TakeBatch() override;
  std::string WaitReason() const override;
  void Describe(v1::CollectorStatus& status) const override;

 private:
  friend class ModeCodec;

  int64_t Share(EnvLayout layout) const;

  CollectorState& state_;
  // First come, first served. A worker that has gone is here with what it had sent, and its
  // replacement gets no credit until that is taken.
  std::deque<Worker*> waiting_;
  int64_t batches_ = 0;
  int64_t padded_frames_ = 0;
};

}  // namespace forebay::server
