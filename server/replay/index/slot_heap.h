#pragma once

#include <tuple>

#include "server/replay/index/slots.h"

namespace forebay::server {

// Slots by a score, the lowest first and the older key on a tie. Any slot can be taken out.
class SlotHeap {
 public:
  struct Entry {
    double score;
    int64_t key;
    Slot slot;

    bool operator<(const Entry& other) const {
      return std::tie(score, key) < std::tie(other.score, other.key);
    }
  };

  SlotHeap(int64_t slots, Arena& arena)
      : entries_(arena.Take<Entry>(slots)), places_(arena.Take<Slot>(slots)) {}

  bool empty() const { return size_ == 0; }
  const Entry& top() const { return entries_[0]; }

  void Insert(Entry entry) { Sift(size_++, entry); }

  void Remove(Slot slot) {
    if (places_[slot] != --size_) Sift(places_[slot], entries_[size_]);
  }

 private:
  // Moves the hole at `place` up or down to where `entry` belongs, and fills it.
  void Sift(int64_t place, Entry entry) {
    const auto fill = [this](int64_t hole, const Entry& with) {
      entries_[hole] = with;
      places_[with.slot] = static_cast<Slot>(hole);
    };
    for (; place > 0 && entry < entries_[(place - 1) / 2]; place = (place - 1) / 2) {
      fill(place, entries_[(place - 1) / 2]);
    }
    for (int64_t child = 2 * place + 1; child < size_; place = child, child = 2 * place + 1) {
      if (child + 1 < size_ && entries_[child + 1] < entries_[child]) ++child;
      if (!(entries_[child] < entry)) break;
      fill(place, entries_[child]);
    }
    fill(place, entry);
  }

  std::span<Entry> entries_;
  std::span<Slot> places_;
  int64_t size_ = 0;
};

}  // namespace forebay::server
