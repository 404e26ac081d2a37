#pragma once

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "core/shared/ring_format.h"
#include "core/shared/shared_memory.h"
#include "server/runtime/memory_budget.h"

namespace forebay::server {

// The daemon's end of a ring. It hands blocks out, lowest address first, and takes them back in any
// order. Of what the client can write to it reads only the header's flags, so a client can spoil
// nothing but its own batches. Its lease's lock guards it.
class Ring {
 public:
  // Of the limits on rings, on open files and on host memory.
  using Shares = std::array<MemoryBudget::Share, 3>;

  // `window` is the most that will be on its way to the client at once.
  static int64_t BytesFor(Device device, int64_t window);
  static StatusOr<std::unique_ptr<Ring>> Create(Device device, int64_t window, Shares shares);
  // Waits for the gathers into it, and the copies out of it.
  ~Ring();

  Device device() const { return device_; }
  int64_t window() const { return window_; }
  const v1::SharedFile& file() const { return memory_->file(); }

  // Returns the block's memory, which on the host outlasts the ring if it is held. Null if there is
  // no room, as of the last Sweep. The block is the daemon's until Keep, LeaveToDrain or
  // TakeBack.
  Buffer Reserve(int64_t bytes, v1::SharedBlock& block);
  // Names the event after which the stream is done with the block. With none to be had, it waits.
  Status UsedBy(Stream& stream, v1::SharedBlock& block);
  // `batches` lie in the block, and are kept for Read.
  void Keep(int ticket, std::vector<Batch> batches);
  // For a block that the client fills. It is taken back only once its event has passed too.
  void LeaveToDrain(int ticket);
  // The batches of a block that is out, once it is filled.
  StatusOr<std::vector<Batch>> Read(int ticket);
  void TakeBack(int ticket);

  // It takes no more blocks, and once those on their way have arrived the client is asked to close
  // it.
  void Retire() { retiring_ = true; }
  bool retiring() const { return retiring_; }
  // Takes back what the client is done with. Returns whether the ring can be freed.
  bool Sweep();

  // Whether work on it may still be running.
  bool Busy();

 private:
  struct Block {
    int64_t offset;
    int64_t bytes;
    int ticket;
    bool reserved = true;
    bool draining = false;
    std::optional<int> event;
    std::vector<Batch> batches;
  };

  Ring(Device device, int64_t window, Shares shares);

  RingHeader& header() const { return *reinterpret_cast<RingHeader*>(memory_->data()); }
  Status Allocate();
  Block* Find(int ticket);

  const Device device_;
  const int64_t window_;
  const int64_t bytes_;
  const Shares shares_;
  std::shared_ptr<SharedMemory> memory_;
  Buffer data_;
  std::vector<std::unique_ptr<Event>> events_;
  // By offset.
  std::vector<Block> blocks_;
  std::vector<int> free_tickets_;
  std::vector<int> free_events_;
  bool retiring_ = false;
  bool known_to_client_ = false;
};

}  // namespace forebay::server
