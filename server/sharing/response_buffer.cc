#include "server/sharing/response_buffer.h"

#include <algorithm>

#include "core/data/columns.h"
#include "core/wire/codec.h"

namespace forebay::server {

ResponseBuffer::ResponseBuffer(Leases& leases, const v1::Sharing& request,
                               ZeroCopyWriter& zero_copy, Time now, int64_t ahead)
    : leases_(leases),
      request_(request),
      zero_copy_(zero_copy),
      now_(now),
      ahead_(ahead),
      lease_(leases.Find(request.lease())) {
  if (lease_ == nullptr && !request.lease().empty()) {
    result_.set_lease_ended(true);
    result_.set_reason("the client's lease had ended");
  }
}

ResponseBuffer::~ResponseBuffer() {
  if (ring_ != nullptr) lease_->TakeBack(*ring_, result_.block().ticket());
}

StatusOr<Buffer> ResponseBuffer::Reserve(Device device, const BlockLayout& layout, int64_t count) {
  if (lease_ == nullptr || (device.is_cuda() && request_.gpu().empty())) return Buffer();
  if (device.is_cuda() && request_.gpu() != device.Uuid()) {
    result_.set_reason("the table is on another GPU than its samples are wanted on");
    return Buffer();
  }
  v1::SharedBlock block;
  StatusOr<Lease::Reservation> reservation = lease_->Reserve(
      device, count * layout.bytes(), std::max(ahead_, count) * layout.bytes(), now_, block);
  if (!reservation.ok()) {
    const Status why =
        Within(device.is_cuda() ? "no CUDA IPC" : "no shared memory", reservation.status());
    if (request_.required() && !device.is_cuda()) return why;
    result_.set_reason(MessageOf(why));
    return Buffer();
  }
  block.set_count(count);
  *result_.mutable_block() = std::move(block);
  ring_ = reservation->ring;
  return std::move(reservation->memory);
}

void ResponseBuffer::Send(std::vector<Batch> batches, const std::function<v1::Batch&()>& add) {
  Leases::Counts& counts = leases_.counts();
  if (ring_ == nullptr) {
    counts.grpc += std::ssize(batches);
    for (const Batch& batch : batches) {
      v1::Batch& message = add();
      zero_copy_.EncodeUnfilled(batch, message);
      if (!request_.lease().empty()) *message.mutable_sharing() = result_;
    }
    return;
  }
  if (ring_->device().is_cuda()) {
    counts.cuda_ipc += std::ssize(batches);
    const size_t key = batches[0].schema().Find(column::kKey).value();
    for (const Batch& batch : batches) {
      result_.mutable_block()->mutable_keys()->append(
          reinterpret_cast<const char*>(batch.data(key)), batch.bytes(key));
    }
  } else {
    counts.shared_memory += std::ssize(batches);
  }
  v1::Batch& message = add();
  EncodeOutline(batches[0], message);
  lease_->Keep(*std::exchange(ring_, nullptr), result_.block().ticket(), std::move(batches));
  *message.mutable_sharing() = std::move(result_);
}

Status ResponseBuffer::SendCopy(const Batch& batch, v1::Batch& message) {
  const BlockLayout layout(batch.shared_schema(), batch.shape());
  FOREBAY_ASSIGN(const Buffer block, Reserve(Device(), layout, 1));
  const Batch sent = block == nullptr ? batch : layout.View(block, 0, {});
  for (size_t i = 0; block != nullptr && i < batch.schema().size(); ++i) {
    std::copy_n(batch.data(i), batch.bytes(i), sent.data(i));
  }
  Send({sent}, [&message]() -> v1::Batch& { return message; });
  return OkStatus();
}

}  // namespace forebay::server
