#include "server/replay/index/declared_tails.h"

#include <algorithm>

namespace forebay::server {

void DeclaredTails::CutAfterGap(const LinkColumns& columns) {
  const Incoming& incoming = columns.incoming;
  for (int64_t row = 0; row < incoming.frames.rows(); ++row) {
    TailOf({incoming.source, columns.episode != nullptr ? columns.episode[row] : 0}) =
        TailAfterGap(incoming);
  }
  if (incoming.linking != Linking::kById) return;
  for (const int64_t id : incoming.lost_ids) TailOf({incoming.source, id}) = TailAfterGap(incoming);
}

void DeclaredTails::CutMasked(const Incoming& incoming) {
  for (const int64_t lane : incoming.masked_lanes) {
    Tail& tail = TailOf({incoming.source, lane});
    if (incoming.after_gap) tail = TailAfterGap(incoming);
    tail.slot = kNoSlot;
  }
}

void DeclaredTails::Cut(uint64_t writer) {
  for (auto& [id, tail] : recent_) tail.CutIfOf(writer);
  for (auto& [id, tail] : tails_) tail.CutIfOf(writer);
}

std::vector<DeclaredTails::Entry> DeclaredTails::End(const Writers& writers) {
  std::vector<Entry> ended;
  const auto end = [&](EpisodeId id, Tail& tail) {
    if (tail.key < 0 || !writers.contains(tail.writer)) return false;
    ended.emplace_back(id, std::exchange(tail, {}));
    return true;
  };
  for (auto& [id, tail] : recent_) end(id, tail);
  for (auto entry = tails_.begin(); entry != tails_.end();) {
    const auto seen = entry++;
    if (end(seen->first, seen->second)) tails_.erase(seen);
  }
  if (!ended.empty()) tails_.rehash(0);
  return ended;
}

std::vector<DeclaredTails::Entry> DeclaredTails::Copy() const {
  std::vector<Entry> entries;
  entries.reserve(recent_.size() + tails_.size());
  std::copy_if(recent_.begin(), recent_.end(), std::back_inserter(entries),
               [](const Entry& entry) { return entry.second.key >= 0; });
  for (const auto& entry : tails_) entries.emplace_back(entry);
  return entries;
}

void DeclaredTails::Recall(EpisodeId id, Entry& recent) {
  auto& [recent_id, tail] = recent;
  if (tail.key >= 0) tails_.emplace(recent_id, tail);
  const auto found = tails_.extract(id);
  recent_id = id;
  tail = found ? found.mapped() : Tail();
  if (tails_.size() >= forget_at_) ForgetDeparted();
}

void DeclaredTails::ForgetDeparted() {
  if (tails_.size() < kAlwaysKept) return;
  absl::erase_if(tails_, [this](const auto& entry) {
    return entry.second.slot == kNoSlot || keys_.KeyOf(entry.second.slot) != entry.second.key;
  });
  tails_.rehash(0);
  forget_at_ = std::max(kAlwaysKept, 2 * tails_.size());
}

}  // namespace forebay::server
