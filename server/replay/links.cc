#include "server/replay/links.h"

#include <algorithm>

#include "core/columns.h"
#include "forebay/v1/checkpoint.pb.h"

namespace forebay::server {
namespace {

template <typename T>
const T* ColumnOrNull(const Incoming& incoming, const char* name) {
  return incoming.frames.Has(name) ? incoming.frames.data<const T>(name) : nullptr;
}

}  // namespace

Links::Columns::Columns(const Incoming& incoming)
    : incoming(incoming),
      traj_id(ColumnOrNull<int64_t>(incoming, column::kTrajId)),
      step(ColumnOrNull<int64_t>(incoming, column::kStep)),
      reward(ColumnOrNull<float>(incoming, column::kReward)),
      done(ColumnOrNull<bool>(incoming, column::kDone)),
      terminated(ColumnOrNull<bool>(incoming, column::kTerminated)),
      truncated(ColumnOrNull<bool>(incoming, column::kTruncated)) {
  if (traj_id == nullptr && !incoming.lanes.empty()) traj_id = incoming.lanes.data();
}

inline Tail& Links::TailOf(const Columns& columns, int64_t row) {
  const EpisodeId id = {columns.incoming.source,
                        columns.traj_id != nullptr ? columns.traj_id[row] : 0};
  auto& recent = recent_tails_[(id.first + id.second) % recent_tails_.size()];
  if (recent.first != id) Recall(id, recent);
  return recent.second;
}

inline void Links::AddRow(Slot slot, const Columns& columns, int64_t row) {
  const auto at = [row]<typename T>(const T* values) {
    return values != nullptr ? values[row] : T{};
  };
  const Incoming& incoming = columns.incoming;
  const bool has_step = columns.step != nullptr;
  const int64_t step = at(columns.step);
  Tail& tail = TailOf(columns, row);
  const bool is_new = tail.key < 0;
  const bool follows =
      CanFollow(tail) && (!has_step || (step > tail.step && step - 1 == tail.step));
  const bool done = at(columns.done) || at(columns.terminated) || at(columns.truncated);
  links_[slot] = {
      .before = follows ? tail.slot : kNoSlot,
      .after = kNoSlot,
      .reward = at(columns.reward),
      .begins_episode = !follows && (has_step ? step == 0 : is_new && !incoming.sampled),
      .done = done,
      .terminated =
          columns.terminated != nullptr ? columns.terminated[row] : done && !at(columns.truncated)};
  if (follows) links_[tail.slot].after = slot;
  const bool cut = !incoming.cuts.empty() && incoming.cuts[row];
  tail = {done ? -1 : keys_.KeyOf(slot), step, done || cut ? kNoSlot : slot};
}

void Links::Add(std::span<const Slot> slots, const Columns& columns, int64_t first_row) {
  // A local copy stays in registers, where the stores to the links cannot alias it.
  const Columns local = columns;
  for (const Slot slot : slots) AddRow(slot, local, first_row++);
}

void Links::Cut(const Columns& columns) {
  for (int64_t row = 0; row < columns.incoming.frames.rows(); ++row)
    TailOf(columns, row) = {.key = 0};
}

Links::Tails Links::CopyTails() const {
  Tails copy;
  copy.entries.reserve(recent_tails_.size() + tails_.size());
  copy.entries.assign(recent_tails_.begin(), recent_tails_.end());
  for (const auto& entry : tails_) copy.entries.emplace_back(entry);
  return copy;
}

// One whose frame has left is not marked as cut: its key, which is not found, says that.
void Links::Tails::Save(v1::SavedContents& saved) const {
  for (const auto& [id, tail] : entries) {
    if (tail.key < 0) continue;
    v1::SavedTail& kept = *saved.add_tails();
    kept.set_source(id.first);
    kept.set_episode(id.second);
    kept.set_key(tail.key);
    kept.set_step(tail.step);
    kept.set_cut(tail.slot == kNoSlot);
  }
}

Status Links::Restore(const v1::SavedContents& saved, std::span<const Slot> stored, bool crashed) {
  // Oldest first, so that a step's `after` is cleared before the next step sets it.
  for (const Slot slot : stored) {
    links_[slot].after = kNoSlot;
    const Slot before = links_[slot].before;
    if (before == kNoSlot) continue;
    FOREBAY_TRY(Sound(before >= 0 && before < keys_.slots_used() && keys_.KeyOf(before) >= 0 &&
                          keys_.KeyOf(before) < keys_.KeyOf(slot) &&
                          links_[before].after == kNoSlot,
                      "a link between steps"));
    links_[before].after = slot;
  }
  std::vector<bool> is_tail(keys_.slots_used());
  for (const v1::SavedTail& tail : saved.tails()) {
    const Slot slot = tail.cut() || crashed ? kNoSlot : keys_.Find(tail.key());
    if (slot != kNoSlot) {
      FOREBAY_TRY(Sound(links_[slot].after == kNoSlot && !is_tail[slot], "an episode's last step"));
      is_tail[slot] = true;
    }
    tails_[{tail.source(), tail.episode()}] = {tail.key(), tail.step(), slot};
  }
  return OkStatus();
}

void Links::Recall(EpisodeId id, std::pair<EpisodeId, Tail>& recent) {
  auto& [recent_id, tail] = recent;
  if (tail.key >= 0) tails_.emplace(recent_id, tail);
  const auto found = tails_.extract(id);
  recent_id = id;
  tail = found ? found.mapped() : Tail();
  if (tails_.size() >= forget_at_) {
    absl::erase_if(tails_, [this](const auto& entry) { return !CanFollow(entry.second); });
    forget_at_ = std::max(kTailsAlwaysKept, 2 * tails_.size());
  }
}

}  // namespace forebay::server
