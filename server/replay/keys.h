#pragma once

#include <bit>

#include "absl/container/flat_hash_map.h"
#include "server/replay/slots.h"

namespace forebay::server {

// Hands out keys and slots, and maps each to the other. Keys count up and are never used again.
// Slots are used again in the order in which they were freed, so a table whose frames leave in
// order is written in order too.
class Keys {
 public:
  Keys(int64_t slots, Arena& arena)
      : by_slot_(arena.Take<int64_t>(slots)),
        recent_(
            arena.Take<Slot>(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(slots))))) {}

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

  // A slot must be free.
  Slot Add() {
    const int64_t key = next_key_++;
    Slot& recent = recent_[PlaceOf(key)];
    const int64_t displaced = key - std::ssize(recent_);
    if (displaced >= gone_below_ && by_slot_[recent] == displaced) old_[displaced] = recent;
    if (size_++ == slots_used_) {
      recent = slots_used_++;
    } else {
      recent = first_free_;
      first_free_ = static_cast<Slot>(~by_slot_[recent]);
    }
    by_slot_[recent] = key;
    return recent;
  }

  void Remove(Slot slot) {
    if (by_slot_[slot] == gone_below_) ++gone_below_;
    if (by_slot_[slot] < next_key_ - std::ssize(recent_)) old_.erase(by_slot_[slot]);
    if (size_-- == slots_used_) {
      first_free_ = slot;
    } else {
      by_slot_[last_free_] = ~int64_t{slot};
    }
    last_free_ = slot;
    by_slot_[slot] = -1;
  }

 private:
  size_t PlaceOf(int64_t key) const { return key & (recent_.size() - 1); }

  // A free slot holds the complement of the next free one.
  std::span<int64_t> by_slot_;
  // The slots that the newest keys were given. Only a frame that outlives its entry here needs
  // hashing, and none does while they leave in order.
  std::span<Slot> recent_;
  absl::flat_hash_map<int64_t, Slot> old_;
  int64_t next_key_ = 0;
  // Every lower key has left. While frames leave in order, this saves Add two reads.
  int64_t gone_below_ = 0;
  int64_t size_ = 0;
  Slot slots_used_ = 0;
  Slot first_free_ = 0;
  Slot last_free_ = 0;
};

}  // namespace forebay::server
