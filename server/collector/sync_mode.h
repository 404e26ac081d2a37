#pragma once

#include "server/collector/mode.h"
#include "server/collector/round.h"

namespace forebay::server {

// Runs a round whenever a trainer asks for a batch, and evaluations between rounds.
class SyncMode final : public Mode {
 public:
  explicit SyncMode(CollectorState& state) : state_(state) {}

  StatusOr<int64_t> CheckWorker(EnvLayout layout) const override;
  Status Advance() override;
  Time deadline() const override { return round_ ? round_->deadline() : kNever; }
  StatusOr<std::optional<Batch>> TakeBatch() override;
  std::string WaitReason() const override;
  void Describe(v1::CollectorStatus& status) const override;
  bool MayEvaluate() override { return MayBegin(); }

 private:
  friend class ModeCodec;

  int64_t Share(int64_t envs) const;
  bool MayBegin();
  Status FinishRound();

  CollectorState& state_;
  // The ready workers', and fixed once a round or an evaluation has begun.
  std::optional<EnvLayout> layout_;
  bool layout_fixed_ = false;
  // Since the daemon started. The first round waits for all workers.
  bool begun_ = false;
  std::optional<Round> round_;
  // Kept for the next caller when the one that asked has timed out.
  std::optional<Batch> batch_;
  int64_t rounds_ = 0;
  int64_t preemptions_ = 0;
  int64_t late_frames_ = 0;
  int64_t padded_frames_ = 0;
};

}  // namespace forebay::server
