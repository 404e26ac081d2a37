#pragma once

#include <functional>

#include "core/wire/zero_copy_writer.h"
#include "server/sharing/lease.h"

namespace forebay::server {

// The memory in which one response's batches go to a client. That is a block of the client's lease
// if the client has asked for one and one can be had, and otherwise the response message itself.
// A buffer lives within one job of a handler's domain.
class ResponseBuffer {
 public:
  // `zero_copy` goes with the response. Up to `ahead` such batches will be on their way at once.
  ResponseBuffer(Leases& leases, const v1::Sharing& request, ZeroCopyWriter& zero_copy, Time now,
                 int64_t ahead = 1);
  // Takes back a block that was not sent.
  ~ResponseBuffer();
  ResponseBuffer(const ResponseBuffer&) = delete;
  ResponseBuffer& operator=(const ResponseBuffer&) = delete;

  // Whether the client has asked for its batches to stay on that GPU.
  bool WantsBlockOn(Device gpu) const { return lease_ != nullptr && request_.gpu() == gpu.Uuid(); }
  // Room for the batches, or null. Only one call may succeed. It fails only for the host, and only
  // if the client insists on a ring.
  StatusOr<Buffer> Reserve(Device device, const BlockLayout& layout, int64_t count);
  bool has_block() const { return ring_ != nullptr; }
  // For a block on a GPU.
  Status FilledBy(Stream& stream) {
    return lease_->UsedBy(*ring_, stream, *result_.mutable_block());
  }

  // The batches lie in the block if one was reserved, and are otherwise on the host. They need not
  // be filled until the response leaves. `add` gives a message to fill.
  void Send(std::vector<Batch> batches, const std::function<v1::Batch&()>& add);
  // Both steps, for a host batch that was made elsewhere.
  Status SendCopy(const Batch& batch, v1::Batch& message);

 private:
  Leases& leases_;
  const v1::Sharing& request_;
  ZeroCopyWriter& zero_copy_;
  const Time now_;
  const int64_t ahead_;
  const std::shared_ptr<Lease> lease_;
  // Set while a block is reserved and not sent, for which time the lease keeps the ring.
  Ring* ring_ = nullptr;
  v1::SharingResult result_;
};

}  // namespace forebay::server
