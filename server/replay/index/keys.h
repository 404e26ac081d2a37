#pragma once

#include <bit>

#include "absl/container/flat_hash_map.h"
#include "server/replay/index/slots.h"
#include "server/saved.h"

namespace forebay::server {

// Hands out keys and slots, and maps each to the other. Keys count up and are never used again.
// Slots are used again in the order in which they were freed, so a table whose frames leave in
// order is written in order too.
class Keys {
 public:
  // For each slot, the most that hashing takes when frames do not leave in order.
  static constexpr int64_t kBytesOutOfOrder = 40;

  Keys(int64_t slots, int64_t first_key, Arena& arena)
      : by_slot_(arena.TakeSaved<int64_t>(slots)),
        recent_(
            arena.Take<Slot>(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(slots))))),
        next_key_(first_key),
        gone_below_(first_key) {}

  int64_t size() const { return size_; }
  int64_t next_key() const { return next_key_; }
  // No slot from here on has held a frame.
  Slot slots_used() const { return slots_used_; }

  // Negative for a slot that was freed.
  int64_t KeyOf(Slot slot) const { return by_slot_[slot]; }

  // kNoSlot if the frame has left, or never was.
  Slot Find(int64_t key) const {
    if (key < 0 || key >= next_key_) return kNoSlot;
    if (const Slot slot = recent_[PlaceOf(key)]; by_slot_[slot] == key) return slot;
    const auto found = old_.find(key);
    return found == old_.end() ? kNoSlot : found->second;
  }

  std::vector<Slot> FindAll(std::span<const int64_t> keys) const;

  // Makes `key`, which is not below next_key(), the next one.
  void SkipTo(int64_t key) {
    if (key == next_key_) return;
    if (gone_below_ == next_key_) gone_below_ = key;
    gap_ = {gap_.second == next_key_ ? gap_.first : next_key_, key};
    next_key_ = key;
  }

  // A slot must be free.
  Slot Add() {
    const int64_t key = next_key_++;
    Slot& recent = recent_[PlaceOf(key)];
    if (key - std::ssize(recent_) >= gone_below_) Displace(key);
    if (size_++ == slots_used_) {
      recent = slots_used_++;
    } else {
      recent = first_free_;
      first_free_ = static_cast<Slot>(~by_slot_[recent]);
    }
    by_slot_.Edit(recent) = key;
    return recent;
  }

  void Remove(Slot slot) {
    if (by_slot_[slot] == gone_below_ && ++gone_below_ == gap_.first) gone_below_ = gap_.second;
    if (by_slot_[slot] < next_key_ - std::ssize(recent_)) old_.erase(by_slot_[slot]);
    if (size_-- == slots_used_) {
      first_free_ = slot;
    } else {
      by_slot_.Edit(last_free_) = ~int64_t{slot};
    }
    last_free_ = slot;
    by_slot_.Edit(slot) = -1;
  }

  // For checkpoints. A free slot holds the complement of the next free one.
  std::span<int64_t> by_slot() const { return by_slot_.unwatched(); }
  void Save(v1::SavedContents& saved) const;
  // Once by_slot() is filled. Keys go on from `next_key`. Returns the frames' slots, oldest first.
  StatusOr<std::vector<Slot>> Restore(const v1::SavedContents& saved, int64_t next_key);

 private:
  size_t PlaceOf(int64_t key) const { return key & (recent_.size() - 1); }

  // Moves the frame that has the key's place in recent_, if there is one, to old_.
  void Displace(int64_t key) {
    const Slot slot = recent_[PlaceOf(key)];
    const int64_t held = by_slot_[slot];
    if (held >= 0 && held < key && PlaceOf(held) == PlaceOf(key)) old_[held] = slot;
  }

  SlotArray<int64_t> by_slot_;
  // The slots that the newest keys were given. Only a frame that outlives its entry here needs
  // hashing, and none does while they leave in order.
  std::span<Slot> recent_;
  absl::flat_hash_map<int64_t, Slot> old_;
  int64_t next_key_;
  // Every lower key has left. While frames leave in order, this saves Add two reads.
  int64_t gone_below_;
  // The keys that were skipped last.
  std::pair<int64_t, int64_t> gap_ = {-1, -1};
  int64_t size_ = 0;
  Slot slots_used_ = 0;
  Slot first_free_ = 0;
  Slot last_free_ = 0;
};

}  // namespace forebay::server
