#pragma once

#include <memory>
#include <optional>
#include <string>

#include "forebay/v1/sharing.pb.h"
#include "worker/step_outbox.h"

namespace forebay {

class MappedRing;

// Copies a worker's columns into the blocks that the daemon gives it on their GPU, one block a
// message. It lasts for one stream. Not thread-safe.
class GpuSender final : public GpuRoute {
 public:
  // What the worker's Ready asked for.
  void SetBlockBytes(int64_t block_bytes) { block_bytes_ = block_bytes; }
  void OnOffer(const v1::SharingResult& offer);

  bool ready() const override { return block_.has_value() || given_up_; }
  bool Carry(std::span<const Batch> parts) override;

 private:
  Status Fill(const v1::SharedBlock& block, std::span<const Batch> parts);
  void GiveUp(std::string_view reason);

  int64_t block_bytes_ = 0;
  std::optional<v1::SharedBlock> block_;
  bool given_up_ = false;
  std::string ring_name_;
  std::shared_ptr<MappedRing> ring_;
};

}  // namespace forebay
