#include "server/replay/index/slice_index.h"

namespace forebay::server {

SliceIndex::SliceIndex(Starts starts, const FrameFacts& facts, const Links& links)
    : starts_(starts),
      reach_(starts.across_episodes ? Reach::kEnv : Reach::kEpisode),
      keys_(facts.keys),
      links_(links),
      marks_(arena_.Take<Mark>(facts.slots)),
      selector_(MakeSelector(facts.kinds.sampler, facts, Arrival::kInAnyOrder, arena_)) {}

StatusOr<std::unique_ptr<SliceIndex>> SliceIndex::Create(Starts starts, const FrameFacts& facts,
                                                         const Links& links, MemoryBudget& budget,
                                                         bool spare) {
  std::unique_ptr<SliceIndex> index(new SliceIndex(starts, facts, links));
  const auto take = spare ? &MemoryBudget::TakeSpare : &MemoryBudget::Take;
  FOREBAY_ASSIGN(index->share_,
                 (budget.*take)("the index of starts", static_cast<double>(index->bytes())));
  FOREBAY_TRY(index->arena_.status());
  return index;
}

bool SliceIndex::BuildPiece() {
  // About a millisecond's work.
  constexpr Slot kSlotsInPiece = 32768;
  if (complete_) return true;
  const Slot end = unread_ + std::min(kSlotsInPiece, keys_.slots_used() - unread_);
  for (; unread_ < end; ++unread_) {
    if (keys_.KeyOf(unread_) >= 0) OnWritten(unread_);
  }
  complete_ = unread_ == keys_.slots_used();
  return complete_;
}

void SliceIndex::OnGrown(Slot last) {
  if (of_episodes()) {
    if (!links_[last].done || !links_[FirstOfRun(last)].begins_episode) return;
    int64_t steps = 0;
    for (Slot slot = last; slot != kNoSlot; slot = Before(slot), ++steps) {
      Set(slot, Before(slot) == kNoSlot ? Mark::kStart : Mark::kInside);
    }
    longest_episode_ = std::max(longest_episode_, steps);
    return;
  }
  // Every step before a start is one already.
  int64_t steps = 1;
  for (Slot slot = last; slot != kNoSlot && marks_[slot] == Mark::kNone; slot = Before(slot)) {
    if (steps++ >= starts_.length) Set(slot, Mark::kStart);
  }
}

void SliceIndex::OnLeaving(Slot slot) {
  // The step before becomes the last of a run, perhaps in a slot that has been read already.
  if (!complete_ && Before(slot) != kNoSlot) OnGrown(Before(slot));
  if (of_episodes()) {
    if (marks_[slot] == Mark::kNone) return;
    for (slot = FirstOfRun(slot); slot != kNoSlot; slot = After(slot)) Set(slot, Mark::kNone);
    return;
  }
  for (int64_t steps = 0; steps < starts_.length && slot != kNoSlot; ++steps, slot = Before(slot)) {
    Set(slot, Mark::kNone);
  }
}

void SliceIndex::OnPriorityChanged(Slot slot) {
  if (marks_[slot] == Mark::kStart) selector_->OnPriorityChanged({&slot, 1});
}

Slot SliceIndex::FirstOfRun(Slot slot) const {
  while (Before(slot) != kNoSlot) slot = Before(slot);
  return slot;
}

void SliceIndex::Set(Slot slot, Mark mark) {
  const bool was_start = std::exchange(marks_[slot], mark) == Mark::kStart;
  if (was_start == (mark == Mark::kStart)) return;
  size_ += was_start ? -1 : 1;
  was_start ? selector_->Remove({&slot, 1}) : selector_->Insert({&slot, 1});
}

}  // namespace forebay::server
