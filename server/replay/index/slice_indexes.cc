#include "server/replay/index/slice_indexes.h"

#include <algorithm>

#include "core/device/gather.h"

namespace forebay::server {
namespace {

constexpr size_t kIndexesAlwaysKept = 8;

}  // namespace

StatusOr<SliceIndex*> SliceIndexes::For(Starts starts) {
  const auto found = std::find_if(entries_.begin(), entries_.end(), [starts](const Entry& entry) {
    return entry.index->starts() == starts;
  });
  if (found != entries_.end()) {
    found->frames_since_use = 0;
    entries_.splice(entries_.begin(), entries_, found);
    return found->index.get();
  }
  for (bool made_room = false;; entries_.pop_back(), made_room = true) {
    const bool spare = entries_.size() >= kIndexesAlwaysKept;
    auto built = SliceIndex::Create(starts, facts_, links_, budget_, spare);
    if (!built.ok() && entries_.empty()) return built.status();
    if (!built.ok()) continue;
    // Samplers that took the room from each other piece by piece would never finish.
    while (made_room && !(*built)->BuildPiece()) {
    }
    return entries_.emplace_front(Entry{*std::move(built)}).index.get();
  }
}

SliceIndex* SliceIndexes::Find(Starts starts) const {
  for (const Entry& entry : entries_) {
    if (entry.index->starts() == starts) return entry.index.get();
  }
  return nullptr;
}

int64_t SliceIndexes::bytes() const {
  int64_t bytes = 0;
  for (const Entry& entry : entries_) bytes += entry.index->bytes();
  return bytes;
}

void SliceIndexes::OnWritten(std::span<const int64_t> plan) {
  for (Entry& entry : entries_) {
    for (const int64_t slot : plan) {
      if (slot != kZeroRow) entry.index->OnWritten(static_cast<Slot>(slot));
    }
    entry.frames_since_use += std::ssize(plan);
  }
  while (entries_.size() > kIndexesAlwaysKept &&
         entries_.back().frames_since_use > facts_.keys.size()) {
    entries_.pop_back();
  }
}

void SliceIndexes::OnPriorityChanged(std::span<const Slot> slots) {
  for (const Entry& entry : entries_) {
    for (const Slot slot : slots) entry.index->OnPriorityChanged(slot);
  }
}

void SliceIndexes::BeforeDeleting(int64_t frames) {
  // Each frame can cost an index a walk of its length.
  const int64_t affordable = std::max<int64_t>(facts_.keys.size(), 1 << 24);
  entries_.remove_if(
      [&](const Entry& entry) { return entry.index->starts().length * frames > affordable; });
}

}  // namespace forebay::server
