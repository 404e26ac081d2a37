#include "worker/gpu_sender.h"

#include "core/shared/mapped_ring.h"
#include "core/util/log.h"

namespace forebay {

void GpuSender::OnOffer(const v1::SharingResult& offer) {
  if (offer.has_block()) {
    block_ = offer.block();
  } else {
    GiveUp(offer.reason().empty() ? "the tables are not on this GPU" : offer.reason());
  }
}

bool GpuSender::Carry(std::span<const Batch> parts) {
  int64_t bytes = 0;
  for (const Batch& part : parts) bytes += BlockLayout(part.shared_schema(), part.shape()).bytes();
  if (given_up_ || !block_ || bytes > block_bytes_) return false;
  const Status filled = Fill(*block_, parts);
  block_.reset();
  if (!filled.ok()) GiveUp(MessageOf(filled));
  return filled.ok();
}

Status GpuSender::Fill(const v1::SharedBlock& block, std::span<const Batch> parts) {
  if (ring_ == nullptr || ring_name_ != block.ring().name()) {
    if (ring_ != nullptr) ring_->Retire();
    FOREBAY_ASSIGN(ring_, MappedRing::Open(block.ring(), parts[0].device()));
    ring_name_ = block.ring().name();
  }
  return ring_->Fill(block, parts);
}

void GpuSender::GiveUp(std::string_view reason) {
  given_up_ = true;
  LogWarning(fmt::format("this worker's observations go through the host: {}", reason));
}

}  // namespace forebay
