#pragma once

#include <atomic>
#include <vector>

#include "core/batch.h"
#include "core/device/cuda.h"

// What the daemon and a client agree on about a ring: the memory through which batches reach a
// trainer on the same host. Its SharedMemory begins with a RingHeader. The blocks follow, or for a
// GPU's ring lie in one allocation there.
namespace forebay {

struct RingHeader {
  // A client that finds another number uses gRPC. The probe has it too.
  static constexpr uint32_t kVersion = 1;
  static constexpr int kTickets = 1024;
  static constexpr int kEvents = 16;

  enum TicketState : uint32_t {
    kFree,
    // The daemon sets this one, and the client all others.
    kSent,
    // A trainer holds the block itself.
    kLent,
    // It was held across a fork. Two processes may have it, and neither can tell when the other is
    // done, so the ring is not used again.
    kSpoilt,
  };

  uint32_t version = kVersion;
  // Set by the daemon before it frees a GPU's memory.
  std::atomic<uint32_t> ended = 0;
  // The daemon sets the first when the ring will carry no more. The client closes it, and sets the
  // second.
  std::atomic<uint32_t> unwanted = 0;
  std::atomic<uint32_t> closed = 0;
  // Of the blocks' memory.
  int64_t bytes = 0;
  // A client keeps no more than this, so that there is room for what is on its way.
  int64_t lendable_bytes = 0;
  int64_t lendable_tickets = kTickets / 2;

  // They are here and not in a message, so that only those who can map the ring get them.
  uint32_t on_gpu = 0;
  cuda::IpcHandle memory = {};
  cuda::IpcHandle events[kEvents] = {};

  std::atomic<TicketState> tickets[kTickets] = {};
};

inline constexpr int64_t kRingHeaderBytes = RoundUp(sizeof(RingHeader), 4096);

// Where batches of one schema and shape lie in a block: one after another, each with its columns in
// the schema's order and aligned.
class BlockLayout {
 public:
  // The caller has checked that such a batch fits in a message.
  BlockLayout(SchemaPtr schema, Shape shape);

  const Schema& schema() const { return *schema_; }
  // Of one batch.
  const Shape& shape() const { return shape_; }
  int64_t rows() const { return rows_; }
  int64_t bytes() const { return offsets_.back(); }
  int64_t bytes(size_t column) const {
    return schema()[column].CountIn(shape_, rows_) * schema()[column].bytes();
  }
  int64_t offset(size_t column) const { return offsets_[column]; }

  // Batch `index` of a block. On a GPU the keys' room is unused, and `keys` has those of all.
  Batch View(const Buffer& block, int64_t index, Place place, const Buffer& keys = nullptr) const;

 private:
  SchemaPtr schema_;
  Shape shape_;
  int64_t rows_ = 1;
  std::vector<int64_t> offsets_ = {0};
};

}  // namespace forebay
