#pragma once

#include "server/sharing/lease.h"

namespace forebay::server {

// A block of a GPU's ring, which a client fills with the frames of one call. It is reused once this
// is gone, the client has given it back, and the table's copies out of it are done.
class WriteBlock {
 public:
  // `gpu` is the table's. Null if there is no block to be had, and then `result` may say why.
  static std::shared_ptr<WriteBlock> Reserve(Leases& leases, const v1::Sharing& request, Device gpu,
                                             int64_t bytes, Time now, v1::SharingResult& result);
  ~WriteBlock() { lease_->LeaveToDrain(ring_, block_.ticket()); }
  WriteBlock(const WriteBlock&) = delete;
  WriteBlock& operator=(const WriteBlock&) = delete;

  // The batch that lies at `offset`, which moves on past it. The view must not outlast this. For
  // any thread.
  StatusOr<Batch> Next(const BlockLayout& layout, int64_t& offset) const;
  // The stream has been given copies out of the block.
  Status DrainedBy(Stream& stream) { return lease_->UsedBy(ring_, stream, block_); }

 private:
  WriteBlock(std::shared_ptr<Lease> lease, const Lease::Reservation& reservation, int64_t bytes,
             v1::SharedBlock block)
      : lease_(std::move(lease)),
        ring_(*reservation.ring),
        memory_(reservation.memory),
        bytes_(bytes),
        block_(std::move(block)) {}

  const std::shared_ptr<Lease> lease_;
  Ring& ring_;
  const Buffer memory_;
  const int64_t bytes_;
  v1::SharedBlock block_;
};

}  // namespace forebay::server
