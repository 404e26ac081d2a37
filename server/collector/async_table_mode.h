#pragma once

#include "server/collector/mode.h"

namespace forebay::server {

// Stores frames as they arrive. A worker's credit is renewed only as its frames are stored, so a
// table that makes writers wait stops the workers.
class AsyncTableMode final : public Mode {
 public:
  explicit AsyncTableMode(CollectorState& state) : state_(state), held_(state.tables.size()) {}

  Status CheckWorker(EnvLayout layout, int64_t row_bytes) const override;
  Status Advance() override;
  // It makes no batches, and the collector does not ask.
  StatusOr<std::optional<Batch>> TakeBatch() override { return std::optional<Batch>(); }
  std::string Holdup() const override { return {}; }
  void Describe(v1::CollectorStatus& /*status*/) const override {}
  void Save(v1::SavedMode& /*saved*/, Attachments& /*attachments*/) const override {}
  Status Restore(const v1::SavedMode& /*saved*/, const Attachments& /*attachments*/) override {
    return OkStatus();
  }

 private:
  bool TablesAdmit() const;
  Status Store();
  double FramesAheadPerWorker() const;
  void Grant();

  CollectorState& state_;
  // Where the next search for frames begins, so that workers take turns under a rate limit.
  size_t turn_ = 0;
  // By table: set while it holds frames back.
  std::vector<std::optional<WaitCounter::Waiter>> held_;
};

}  // namespace forebay::server
