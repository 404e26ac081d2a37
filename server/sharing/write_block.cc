#include "server/sharing/write_block.h"

#include "core/data/columns.h"
#include "core/wire/codec.h"

namespace forebay::server {

std::shared_ptr<WriteBlock> WriteBlock::Reserve(Leases& leases, const v1::Sharing& request,
                                                Device gpu, int64_t bytes, Time now,
                                                v1::SharingResult& result) {
  std::shared_ptr<Lease> lease = leases.Find(request.lease());
  result.set_lease_ended(lease == nullptr);
  if (lease == nullptr || !gpu.is_cuda() || request.gpu() != gpu.Uuid() || bytes <= 0 ||
      bytes > kMaxBatchBytes) {
    return nullptr;
  }
  bytes = RoundUp(bytes, kAlignment);
  // The copies out of a block may wait for a time slice, while further writes come.
  const int64_t window = bytes + std::min<int64_t>(3 * bytes, 64 << 20);
  v1::SharedBlock block;
  const StatusOr<Lease::Reservation> reservation = lease->Reserve(gpu, bytes, window, now, block);
  if (!reservation.ok()) {
    result.set_reason(MessageOf(Within("no CUDA IPC", reservation.status())));
    return nullptr;
  }
  *result.mutable_block() = block;
  return std::shared_ptr<WriteBlock>(
      new WriteBlock(std::move(lease), *reservation, bytes, std::move(block)));
}

StatusOr<Batch> WriteBlock::Next(const BlockLayout& layout, int64_t& offset) const {
  if (layout.schema().Find(column::kKey)) return Invalid("keys are always on the host");
  if (layout.bytes() > bytes_ - offset) return Invalid("the GPU columns overrun their block");
  const Buffer start(memory_, memory_.get() + std::exchange(offset, offset + layout.bytes()));
  return layout.View(start, 0, {ring_.device()});
}

}  // namespace forebay::server
