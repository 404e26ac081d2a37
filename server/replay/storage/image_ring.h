#pragma once

#include <map>
#include <set>
#include <vector>

#include "core/data/images.h"
#include "server/replay/index/links.h"
#include "server/replay/index/slot_heap.h"
#include "server/replay/storage/row_store.h"

namespace forebay::server {

// The distinct images of one column and its next/ column, in a ring on the table's device. Each
// frame keeps only the places of its own. Images are numbered as they are stored.
class ImageRing {
 public:
  ImageRing(ImageLayout layout, int64_t capacity, int64_t slots, const Keys& keys,
            const Links& links, Arena& arena);

  const ImageLayout& layout() const { return layout_; }
  // Of the ring, whether or not it is allocated yet.
  double bytes() const {
    return static_cast<double>(capacity_) * static_cast<double>(layout_.image.bytes());
  }
  // Of the host's copies of unfinished episodes' newest stacks.
  int64_t newest_bytes() const {
    return std::ssize(newest_) * layout_.stack * layout_.image.bytes();
  }
  // Drops the older half of those. An episode that goes on then stores a stack twice.
  void ForgetOlderStacks() { KeepNewest(std::ssize(newest_) / 2); }
  Status Allocate(Device device, CopyQueue& queue);

  // Takes the frames of the next write. It comes before any change to the table, since interleaved
  // stacks need memory for a planar copy.
  Status BeginWrite(const Batch& frames);
  // Stores the new images of one of those frames, which has its key and links.
  Status Add(Slot slot, const Incoming& incoming, int64_t row);
  // The queue keeps the frames until it has copied them.
  Status EndWrite(CopyQueue& queue);
  void Remove(Slot slot);

  // A frame that has lost an image, and must be removed. kNoSlot if there is none.
  Slot Overwritten() const;

  // Gathers the stacks of the slots in `plan`, from the next/ column if `is_next`. `stacks` has all
  // but its source.
  Status Gather(std::span<const int64_t> plan, bool is_next, GatherColumn stacks) const;

  // For checkpoints.
  RowStore& images() const { return *ring_; }
  std::span<int32_t> places() const { return places_.unwatched(); }
  int64_t stored() const { return stored_; }
  // The number of the image that a place in use held when `stored` had been stored.
  int64_t NumberAt(int64_t place, int64_t stored) const {
    return stored - 1 - (stored - 1 - place) % capacity_;
  }
  void Save(v1::SavedImageRing& saved) const;
  // Once the keys are restored and places() is filled.
  Status Restore(const v1::SavedImageRing& saved, std::span<const Slot> frames);

 private:
  // The newest stack of an unfinished episode, for its next step to be compared with.
  struct Newest {
    std::vector<Image> images;
    // Empty while the images point into the write that is under way.
    std::vector<std::byte> copy;
    // The number of the frame's oldest image, and for how many steps that has been the oldest.
    int64_t oldest = -1;
    int64_t steps_unmoved = 0;
    // Of the last image, or 0 if the stack is not in by_last_image_.
    uint64_t hash = 0;
  };

  uint64_t HashOf(const Image& image) const;
  // The stack that a frame with these images most likely overlaps. It leaves newest_.
  Newest TakeStackBefore(Slot slot, std::span<const Image> images, bool by_content);
  Newest Take(int64_t key);
  void KeepNewest(int64_t count);

  const ImageLayout layout_;
  const int64_t capacity_;
  // Places beyond one for each frame.
  const int64_t spare_;
  const Keys& keys_;
  const Links& links_;
  std::unique_ptr<RowStore> ring_;
  // The frames of the write that is under way.
  Batch planar_;
  int64_t stored_ = 0;
  // By slot, layout_.per_row() of them.
  SlotArray<int32_t> places_;
  // Scored by the number of the frame's oldest image.
  SlotHeap by_oldest_image_;
  // By the frame's key.
  std::map<int64_t, Newest> newest_;
  // Hashes and keys of those that callers wrote. Their frames share images even without links.
  std::set<std::pair<uint64_t, int64_t>> by_last_image_;
};

}  // namespace forebay::server
