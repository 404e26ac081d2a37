#pragma once

#include <array>
#include <memory>

#include "core/net/wait.h"
#include "core/shared/ring_format.h"
#include "core/shared/shared_memory.h"

namespace forebay {

// Copies a host batch that is only borrowed to aligned memory on `device`. Once it returns, the
// original is no longer needed.
StatusOr<Batch> CopyReceived(const Batch& view, Device device, bool non_blocking);

// Refuses memory that does not begin with a header of this version.
StatusOr<std::unique_ptr<SharedMemory>> MapRingMemory(const v1::SharedFile& file);

// A client's or a worker's end of a ring. Thread-safe. Not for users.
class MappedRing : public std::enable_shared_from_this<MappedRing> {
 public:
  // `device` is where the batches are wanted, which for a GPU's ring is that GPU.
  static StatusOr<std::shared_ptr<MappedRing>> Open(const v1::SharedFile& file, Device device);

  bool on_gpu() const { return header().on_gpu != 0; }
  // The daemon has asked for it to be retired.
  bool unwanted() const { return header().unwanted != 0; }

  struct Taken {
    std::vector<Batch> batches;
    // They were wanted on the host, and could not be lent.
    bool copied = false;
  };
  // The block's batches on `device`. Once it is filled, the block goes back to the daemon: now,
  // or once batches that lie in it are released. Of `wait`, only an interruption counts.
  StatusOr<Taken> Take(const v1::SharedBlock& block, const BlockLayout& layout, Device device,
                       bool non_blocking, const Wait& wait);

  // Copies batches of this ring's GPU into a block that the daemon has given for a write, one after
  // another, and gives it back. There is at least one.
  Status Fill(const v1::SharedBlock& block, std::span<const Batch> batches);

  // No more blocks will be taken. From then on only those that are held keep their memory, so that
  // one batch does not keep a whole ring's.
  void Retire();

 private:
  struct Extent {
    std::atomic<int64_t> offset = 0;
    // 0 unless it is borrowed.
    std::atomic<int64_t> bytes = 0;
  };

  MappedRing() = default;

  RingHeader& header() const { return *reinterpret_cast<RingHeader*>(memory_->data()); }
  Status Import(Device gpu);
  Status Check(const v1::SharedBlock& block, const BlockLayout& layout) const;
  void GiveBack(int ticket) const { header().tickets[ticket] = RingHeader::kFree; }
  // Null if that would leave the daemon too little room.
  Buffer Borrow(int64_t offset, int64_t bytes, int ticket);
  void EndLoan(int ticket);
  Status AwaitFilled(const v1::SharedBlock& block, const Wait& wait) const;
  StatusOr<std::vector<Batch>> CopyOnGpu(const v1::SharedBlock& block, const BlockLayout& layout,
                                         Device gpu) const;

  std::unique_ptr<SharedMemory> memory_;
  Buffer imported_;
  std::vector<std::unique_ptr<Event>> events_;
  // Not under a lock, which a forked child could find taken as it released a batch.
  std::atomic<int64_t> borrowed_bytes_ = 0;
  std::atomic<int64_t> borrowed_tickets_ = 0;
  // By ticket, within the whole of the memory.
  std::array<Extent, RingHeader::kTickets> borrowed_;
  std::atomic<bool> retired_ = false;
};

}  // namespace forebay
