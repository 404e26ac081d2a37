#include "server/replay/index/keys.h"

#include <algorithm>

#include "forebay/v1/checkpoint.pb.h"

namespace forebay::server {

// In passes, so that the cache misses of different keys overlap.
std::vector<Slot> Keys::FindAll(std::span<const int64_t> keys) const {
  std::vector<Slot> slots(keys.size());
  for (size_t i = 0; i < keys.size(); ++i) slots[i] = recent_[PlaceOf(keys[i])];
  for (const Slot slot : slots) __builtin_prefetch(&by_slot_[slot]);
  for (size_t i = 0; i < keys.size(); ++i) slots[i] = Find(keys[i]);
  return slots;
}

void Keys::Save(v1::SavedContents& saved) const {
  saved.set_next_key(next_key_);
  saved.set_slots_used(slots_used_);
  saved.set_first_free(size_ < slots_used_ ? first_free_ : 0);
}

StatusOr<std::vector<Slot>> Keys::Restore(const v1::SavedContents& saved, int64_t next_key) {
  slots_used_ = static_cast<Slot>(saved.slots_used());
  std::vector<Slot> stored;
  for (Slot slot = 0; slot < slots_used_; ++slot) {
    if (by_slot_[slot] >= 0) stored.push_back(slot);
  }
  // A ring's keys are two rising runs, which a merge sort is quick with.
  std::stable_sort(stored.begin(), stored.end(),
                   [this](Slot a, Slot b) { return by_slot_[a] < by_slot_[b]; });
  size_ = std::ssize(stored);
  int64_t newest = -1;
  for (const Slot slot : stored) {
    const int64_t key = by_slot_[slot];
    FOREBAY_TRY(Sound(key > newest && key < saved.next_key(), "a key"));
    Displace(newest = key);
    recent_[PlaceOf(key)] = slot;
  }
  next_key_ = next_key;
  gone_below_ = stored.empty() ? next_key : by_slot_[stored[0]];
  gap_ = {newest + 1, next_key};

  std::vector<bool> listed(slots_used_);
  int64_t free = saved.first_free();
  for (int64_t left = slots_used_ - size_; left > 0;
       --left, free = ~by_slot_[static_cast<Slot>(free)]) {
    FOREBAY_TRY(Sound(
        free >= 0 && free < slots_used_ && by_slot_[static_cast<Slot>(free)] < 0 && !listed[free],
        "the list of free slots"));
    listed[free] = true;
    last_free_ = static_cast<Slot>(free);
  }
  first_free_ = static_cast<Slot>(saved.first_free());
  return stored;
}

}  // namespace forebay::server
