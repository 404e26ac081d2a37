#pragma once

#include <list>
#include <memory>
#include <vector>

#include "core/device/stream.h"
#include "forebay/v1/status.pb.h"
#include "server/replay/index/slice_index.h"
#include "server/replay/storage/image_ring.h"

namespace forebay::server {

class ContentsSnapshot;

// One draw of a frame under max_times_sampled. The key shows whether the frame is still there.
struct PendingDraw {
  Slot slot;
  int64_t key;
};

// A table's frames and all that is known of them, from the moment that its schema is. It keeps
// keys, links, selectors and indexes in step as frames come and go. All device work goes down one
// stream, which orders every read after the writes before it. Not thread-safe.
class Contents {
 public:
  // `options` are resolved, and outlive it.
  static StatusOr<std::unique_ptr<Contents>> Create(const v1::TableOptions& options,
                                                    SchemaPtr schema, Device device,
                                                    int64_t first_key, MemoryBudget& budget);

  const Schema& schema() const { return *schema_; }
  const Keys& keys() const { return keys_; }
  const Links& links() const { return links_; }
  // The columns that are not images.
  const Batch& storage() const { return storage_; }
  const std::vector<std::unique_ptr<ImageRing>>& rings() const { return rings_; }
  Stream& stream() { return *stream_; }
  Selector& sampler() { return *sampler_; }

  // The next frame gets this key, which is above those of all earlier frames.
  void SkipToKey(int64_t key) { keys_.SkipTo(key); }
  // Each frame is added, and then the remover may take any, that one included. The frames
  // should be pinned if the table is on a GPU. An error is the device's, and leaves the contents
  // unusable.
  Status Write(const Incoming& incoming, Random& random);

  // As in Links.
  void CutMasked(const Incoming& incoming) { links_.CutMasked(incoming); }
  int64_t EndEpisodes(const Writers& writers) { return links_.EndEpisodes(writers); }

  // Both return how many of the keys were of stored frames.
  int64_t UpdatePriorities(std::span<const int64_t> keys, std::span<const double> priorities);
  int64_t Delete(std::span<const int64_t> keys);
  void Clear();
  // Works every frame's mass out again, after a change of alpha or eps.
  void Reweigh();

  // Under max_times_sampled, each draw is begun, and later confirmed or returned. A frame with no
  // draw left is out of the sampler, and leaves once all of its draws are confirmed. A checkpoint
  // cannot begin while any is pending.
  PendingDraw BeginDraw(Slot slot);
  void ConfirmDraws(std::span<const PendingDraw> draws);
  void ReturnDraws(std::span<const PendingDraw> draws);
  bool HasPendingDraws(std::span<const int64_t> keys) const;
  std::span<const int32_t> draws_left_by_slot() const { return draws_left_by_slot_; }
  int64_t draws_left() const { return draws_left_; }

  // Builds the index unless it is among the few used last. It lasts until the next call, Delete or
  // Clear.
  StatusOr<SliceIndex*> SliceIndexFor(int64_t length);
  // Null if there is no such index now.
  const SliceIndex* FindSliceIndex(int64_t length) const;

  // Frames have left for want of room for images, and none has been deleted or consumed since.
  bool full_of_images() const { return full_of_images_; }
  void Describe(v1::TableStatus& status) const;

  // A checkpoint has no room for more of the frames that writes would overwrite.
  bool holds_writes() const;
  // A checkpoint is reading the contents, so they must not be replaced.
  bool pinned() const { return snapshot_ != nullptr; }

 private:
  friend class ContentsRestorer;
  friend class ContentsSnapshot;

  Contents(const v1::TableOptions& options, SchemaPtr schema, int64_t first_key,
           MemoryBudget& budget);

  // A view of the arrays that say what is known of each slot: see slot_columns.h.
  Batch SlotArrays() const;
  Status Allocate(Device device);
  bool IsImage(const Column& column) const;
  // Gives the rows from `first_row` on their slots.
  Status Add(const LinkColumns& columns, int64_t first_row, std::span<Slot> slots);
  void SetPriority(Slot slot, double priority);
  void EvictDownTo(int64_t size, Random& random);
  bool InSampler(Slot slot) const {
    return draws_left_by_slot_.empty() || draws_left_by_slot_[slot] > 0;
  }
  void Remove(Slot slot);
  // The part of removing that is left once the remover has let go.
  void Release(std::span<const Slot> slots);

  const v1::TableOptions& options_;
  const SchemaPtr schema_;
  MemoryBudget& budget_;
  MemoryBudget::Share share_;
  const int64_t slots_;

  Arena arena_;
  Keys keys_;
  Links links_;
  // Each is empty unless the options need it.
  std::span<double> priorities_;
  std::span<int32_t> draws_left_by_slot_;
  std::span<int32_t> pending_draws_by_slot_;
  const FrameFacts facts_;
  const std::unique_ptr<Selector> sampler_;
  // Null if a full table makes writers wait.
  const std::unique_ptr<Selector> remover_;
  // The one used last comes first.
  std::list<std::unique_ptr<SliceIndex>> slice_indexes_;

  // Set while a checkpoint is under way.
  ContentsSnapshot* snapshot_ = nullptr;

  // Only to spare EvictDownTo an allocation.
  std::vector<Slot> evicting_;

  double largest_priority_ = 1;
  int64_t draws_left_ = 0;
  bool full_of_images_ = false;
  int64_t evicted_ = 0;
  int64_t evicted_early_ = 0;
  int64_t consumed_ = 0;
  int64_t deleted_ = 0;

  Batch storage_;
  std::vector<std::unique_ptr<ImageRing>> rings_;
  int64_t device_bytes_ = 0;
  // Destroyed first, which waits for its work on the storage.
  std::unique_ptr<Stream> stream_;
};

}  // namespace forebay::server
