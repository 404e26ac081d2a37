#include "server/replay/index/links.h"

#include <algorithm>

#include "forebay/v1/checkpoint.pb.h"

namespace forebay::server {

void Links::BeginWrite(const LinkColumns& columns) {
  const Incoming& incoming = columns.incoming;
  tally_ = {};
  const bool declared = incoming.linking == Linking::kById || incoming.linking == Linking::kByLane;
  if (declared && incoming.after_gap) declared_.CutAfterGap(columns);
  if (incoming.linking == Linking::kByMatch && incoming.after_gap) matcher_.NoteLostIds(columns);
  declared_.CutMasked(incoming);
}

bool Links::ChangesSource(const LinkColumns& columns, int64_t row) {
  const Incoming& incoming = columns.incoming;
  const uint64_t current = columns.hashes[row].current ^ incoming.writer;
  OpenObservation& open = PlaceOf(current);
  const bool changes = open.hash == current && open.source != incoming.source;
  if (open.hash == current) open = {};
  const uint64_t next = columns.hashes[row].next ^ incoming.writer;
  OpenObservation& place = PlaceOf(next);
  if (!columns.IsDone(row) && !incoming.sampled) place = {next, incoming.source, incoming.writer};
  return changes;
}

void Links::CheckByObservation(const LinkColumns& columns, int64_t row, Placement& placement) {
  const Incoming& incoming = columns.incoming;
  const uint64_t observation = incoming.hashes_without_ids.empty()
                                   ? columns.hashes[row].current
                                   : incoming.hashes_without_ids[row];
  if (placement.changes_hands && (observation == 0 || seen_.Contains(observation))) {
    placement = {.refuted = true};
    if (incoming.linking == Linking::kByMatch) matcher_.OnLinkTakenBack();
  }
  if (ChangesSource(columns, row)) placement.begins_episode = false;
  if (observation != 0) seen_.Add(observation, placement.begins_episode);
}

template <typename Place>
void Links::AddRows(std::span<const Slot> slots, const LinkColumns& columns, int64_t row,
                    Place place) {
  // Local copies stay in registers, where the stores to the links cannot alias them.
  const LinkColumns local = columns;
  LinkAudit::Tally tally = tally_;
  for (const Slot slot : slots) {
    Placement placement = place(local, row, keys_.KeyOf(slot), slot);
    if (local.hashes != nullptr && local.step == nullptr) CheckByObservation(local, row, placement);
    const bool follows = placement.slot != kNoSlot && keys_.KeyOf(placement.slot) == placement.key;
    const bool done = local.IsDone(row);
    links_.Edit(slot) = {
        .before = follows ? placement.slot : kNoSlot,
        .after = kNoSlot,
        .reward = local.reward != nullptr ? local.reward[row] : 0,
        .begins_episode = placement.begins_episode,
        .done = done,
        .terminated = local.terminated != nullptr
                          ? local.terminated[row]
                          : done && (local.truncated == nullptr || !local.truncated[row])};
    if (follows) links_.Edit(placement.slot).after = slot;
    tally.Count(placement, done);
    ++row;
  }
  tally_ = tally;
}

void Links::Add(std::span<const Slot> slots, const LinkColumns& columns, int64_t first_row) {
  switch (columns.incoming.linking) {
    case Linking::kById:
    case Linking::kByLane:
      return AddRows(slots, columns, first_row,
                     [this](const auto&... frame) { return declared_.Add(frame...); });
    case Linking::kByMatch:
      return AddRows(slots, columns, first_row,
                     [this](const auto&... frame) { return matcher_.Add(frame...); });
    case Linking::kNone:
      return AddRows(
          slots, columns, first_row, [](const LinkColumns& write, int64_t row, int64_t, Slot) {
            return Placement{.begins_episode = write.step != nullptr ? write.step[row] == 0
                                                                     : !write.incoming.sampled,
                             .refuted = write.incoming.sampled};
          });
  }
}

void Links::EndWrite(const LinkColumns& columns) {
  audit_.OnWrite(columns, tally_, keys_.next_key(), keys_.size());
}

void Links::OnCleared() {
  audit_ = {};
  declared_.ForgetDeparted();
  matcher_.OnCleared();
}

int64_t Links::EndEpisodes(const Writers& writers) {
  for (OpenObservation& open : open_observations_) {
    if (writers.contains(open.writer)) open = {};
  }
  return declared_.End(writers) + matcher_.End(writers);
}

void Links::Tails::Save(v1::SavedContents& saved) const {
  for (const auto& [id, tail] : declared) {
    v1::SavedTail& kept = *saved.add_tails();
    kept.set_source(id.first);
    kept.set_episode(id.second);
    tail.Save(kept);
  }
  matcher.Save(*saved.mutable_matcher());
  audit.Save(*saved.mutable_audit());
  for (const OpenObservation& open : open_observations) {
    if (open.hash == 0) continue;
    saved.add_open_observations(open.hash);
    saved.add_open_observations(open.source);
    saved.add_open_observations(open.writer);
  }
  seen.ForEach([&saved](uint64_t hash, bool begins_episode) {
    begins_episode ? saved.add_seen_starts(hash) : saved.add_seen_observations(hash);
  });
}

Status Links::Restore(const v1::SavedContents& saved, std::span<const Slot> stored, bool crashed) {
  // Oldest first, so that a step's `after` is cleared before the next step sets it.
  for (const Slot slot : stored) {
    links_.Edit(slot).after = kNoSlot;
    const Slot before = links_[slot].before;
    if (before == kNoSlot) continue;
    FOREBAY_TRY(Sound(before >= 0 && before < keys_.slots_used() && keys_.KeyOf(before) >= 0 &&
                          keys_.KeyOf(before) < keys_.KeyOf(slot) &&
                          links_[before].after == kNoSlot,
                      "a link between steps"));
    links_.Edit(before).after = slot;
  }
  std::vector<bool> is_tail(keys_.slots_used());
  const auto read = [&](const v1::SavedTail& tail) -> StatusOr<Tail> {
    const Slot slot = tail.cut() || crashed ? kNoSlot : keys_.Find(tail.key());
    if (slot != kNoSlot) {
      FOREBAY_TRY(Sound(links_[slot].after == kNoSlot && !is_tail[slot], "an episode's last step"));
      is_tail[slot] = true;
    }
    return Tail::From(tail, slot);
  };
  for (const v1::SavedTail& kept : saved.tails()) {
    FOREBAY_ASSIGN(const Tail tail, read(kept));
    declared_.Restore({kept.source(), kept.episode()}, tail);
  }
  for (const v1::SavedTail& kept : saved.matcher().tails()) {
    FOREBAY_ASSIGN(const Tail tail, read(kept));
    matcher_.RestoreTail(kept.source(), tail);
  }
  matcher_.Restore(saved.matcher(), crashed);
  const auto& open = saved.open_observations();
  for (int i = 0; i + 2 < open.size(); i += 3)
    PlaceOf(open[i]) = {open[i], open[i + 1], open[i + 2]};
  for (const uint64_t hash : saved.seen_starts()) seen_.Add(hash, /*begins_episode=*/true);
  for (const uint64_t hash : saved.seen_observations()) seen_.Add(hash, /*begins_episode=*/false);
  return audit_.Restore(saved.audit(), [&](int64_t key) {
    return std::count_if(stored.begin(), stored.end(),
                         [&](Slot slot) { return keys_.KeyOf(slot) < key; });
  });
}

}  // namespace forebay::server
