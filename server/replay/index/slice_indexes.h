#pragma once

#include <list>
#include <memory>

#include "server/replay/index/slice_index.h"

namespace forebay::server {

// A table's indexes of starts, one for each length that samplers ask for.
//
// Building one reads the whole table, while keeping one up costs every write a little. So the few
// that were used last are always kept. Any other stays while there is memory to spare, until the
// writes since its last use have cost as much as building it again would.
class SliceIndexes {
 public:
  // All outlive this.
  SliceIndexes(const FrameFacts& facts, const Links& links, MemoryBudget& budget)
      : facts_(facts), links_(links), budget_(budget) {}

  // Makes the index if there is none, and may leave it to be built. It lasts until the next call
  // that is not const.
  StatusOr<SliceIndex*> For(Starts starts);
  // Null if there is no such index now.
  SliceIndex* Find(Starts starts) const;
  int64_t bytes() const;

  // After a write. `plan` has its frames' slots, or kZeroRow for those that have left already.
  void OnWritten(std::span<const int64_t> plan);
  // While the frame still has its links.
  void OnLeaving(Slot slot) {
    for (const Entry& entry : entries_) entry.index->OnLeaving(slot);
  }
  void OnPriorityChanged(std::span<const Slot> slots);
  // Drops the indexes that are cheaper to build again than to keep up through so many deletions.
  void BeforeDeleting(int64_t frames);
  void Clear() { entries_.clear(); }

 private:
  struct Entry {
    std::unique_ptr<SliceIndex> index;
    int64_t frames_since_use = 0;
  };

  const FrameFacts& facts_;
  const Links& links_;
  MemoryBudget& budget_;
  // The one used last comes first.
  std::list<Entry> entries_;
};

}  // namespace forebay::server
