// Moves a table's frames into contents of another capacity. It packs them into the first slots, as
// a checkpoint might have them, and leaves the rest to the code that restores one.

#include <algorithm>

#include "core/data/batch_ops.h"
#include "forebay/v1/checkpoint.pb.h"
#include "server/replay/contents_restorer.h"
#include "server/replay/contents_snapshot.h"

namespace forebay::server {
namespace {

// Up to `count` slots, oldest first.
std::vector<int64_t> NewestSlots(const Keys& keys, int64_t count) {
  std::vector<int64_t> slots;
  for (Slot slot = 0; slot < keys.slots_used(); ++slot) {
    if (keys.KeyOf(slot) >= 0) slots.push_back(slot);
  }
  const std::span<const int64_t> by_slot = keys.by_slot();
  std::stable_sort(slots.begin(), slots.end(),
                   [by_slot](int64_t a, int64_t b) { return by_slot[a] < by_slot[b]; });
  slots.erase(slots.begin(), slots.end() - std::min(count, std::ssize(slots)));
  return slots;
}

std::span<int32_t> ImagePlacesOf(const ImageRing& ring, int64_t slot) {
  return ring.places().subspan(slot * ring.layout().per_row(), ring.layout().per_row());
}

// Drops the oldest of `slots` until the others have no more than `room` images between them.
void FitImages(const ImageRing& ring, int64_t room, std::vector<int64_t>& slots) {
  std::vector<bool> counted(ring.images().rows());
  for (auto slot = slots.rbegin(); slot != slots.rend(); ++slot) {
    for (const int32_t place : ImagePlacesOf(ring, *slot)) {
      if (!counted[place]) --room;
      counted[place] = true;
    }
    if (room >= 0) continue;
    slots.erase(slots.begin(), slot.base());
    return;
  }
}

// Row i of `to` gets row plan[i] of `from`. In pieces, since a GPU needs a copy of the plan.
Status CopyPlannedRows(const Batch& from, std::span<const int64_t> plan, const Batch& to,
                       Stream& stream) {
  constexpr int64_t kRowsAtOnce = 1 << 20;
  for (int64_t first = 0; first < std::ssize(plan); first += kRowsAtOnce) {
    const int64_t count = std::min(kRowsAtOnce, std::ssize(plan) - first);
    const std::vector<GatherColumn> columns = GatherColumns(from, to.Rows(first, count));
    if (!columns.empty()) FOREBAY_TRY(stream.Gather(columns, plan.subspan(first, count)));
  }
  return stream.Synchronize();
}

// Packs the images that the first `frames` slots of `to` use, oldest first, and renumbers the
// places in those slots, which are still those of `from`.
Status CopyImages(const ImageRing& from, const ImageRing& to, int64_t frames, Stream& stream,
                  v1::SavedImageRing& saved) {
  const std::span<int32_t> places = to.places().first(frames * to.layout().per_row());
  const int64_t capacity = from.images().rows();
  std::vector<int32_t> new_places(capacity, -1);
  for (const int32_t place : places) new_places[place] = 0;
  std::vector<int64_t> plan;
  for (int64_t number = std::max<int64_t>(0, from.stored() - capacity); number < from.stored();
       ++number) {
    int32_t& new_place = new_places[number % capacity];
    if (new_place < 0) continue;
    new_place = static_cast<int32_t>(plan.size());
    plan.push_back(number % capacity);
  }
  for (int32_t& place : places) place = new_places[place];
  saved.set_oldest(0);
  saved.set_stored(std::ssize(plan));
  return CopyPlannedRows(from.images(), plan, to.images(), stream);
}

// The first links are copies of those of the `kept` slots, and still name the old slots.
void RenumberLinks(std::span<const int64_t> kept, Slot old_slots, std::span<Link> links) {
  std::vector<Slot> new_slots(old_slots, kNoSlot);
  for (Slot slot = 0; const int64_t old : kept) new_slots[old] = slot++;
  for (Link& link : links.first(kept.size())) {
    if (link.before != kNoSlot) link.before = new_slots[link.before];
  }
}

}  // namespace

Status ContentsRestorer::CopyNewest(Contents& from, Contents& to) {
  v1::SavedContents saved;
  SnapshotBuffer unused = {.limit = 0};
  ContentsSnapshot(from, unused, saved).SaveTails(saved);

  std::vector<int64_t> kept = NewestSlots(from.keys_, to.options_.capacity());
  const int64_t by_capacity = std::ssize(kept);
  for (size_t i = 0; i < from.rings_.size(); ++i) {
    FitImages(*from.rings_[i], to.rings_[i]->images().rows(), kept);
  }
  const int64_t frames = std::ssize(kept);
  saved.set_slots_used(frames);
  saved.set_first_free(0);
  saved.set_evicted(saved.evicted() + from.keys_.size() - by_capacity);
  saved.set_evicted_early(saved.evicted_early() + by_capacity - frames);
  saved.set_full_of_images(frames < by_capacity);
  if (const Slot* const unpicked = from.sampler_->unpicked()) {
    const std::span<const Slot> places = from.sampler_->places();
    saved.set_unpicked(std::count_if(kept.begin(), kept.end(),
                                     [&](int64_t slot) { return places[slot] < *unpicked; }));
  }

  FOREBAY_TRY(from.stream().Synchronize());
  FOREBAY_TRY(CopyPlannedRows(from.SlotArrays(), kept, to.SlotArrays(), **Stream::Create({})));
  RenumberLinks(kept, from.keys_.slots_used(), to.links_.by_slot());
  FOREBAY_TRY(CopyPlannedRows(from.storage_, kept, to.storage_, to.stream()));
  for (int i = 0; i < saved.rings_size(); ++i) {
    FOREBAY_TRY(
        CopyImages(*from.rings_[i], *to.rings_[i], frames, to.stream(), *saved.mutable_rings(i)));
  }
  const Attachments none;
  return ContentsRestorer(to, saved).Rebuild({none});
}

}  // namespace forebay::server
