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

Placement Links::PlaceCopy(const LinkColumns& columns, int64_t row, int64_t key, Slot slot) {
  const uint64_t source = columns.incoming.source;
  const int64_t previous = columns.previous_key[row];
  const bool first = columns.first[row];
  Placement placement = {.begins_episode = first,
                         .ambiguous = !first && previous == kUnknownKey,
                         .surplus = previous == kUnsureStart};
  if (previous >= 0) named_.Take({source, previous}, placement);
  placement.refuted = !first && previous >= 0 && placement.key < 0;
  // The caller may have set an end flag since it read the frames.
  if (!first && placement.slot != kNoSlot && links_[placement.slot].done) placement.slot = kNoSlot;
  // No frame will name one whose table knew no links, or an episode's last if it knew no envs.
  if (!placement.ambiguous && (columns.incoming.knows_envs || !columns.IsDone(row)))
    named_.Put({source, columns.copied_key[row]}, key, slot);
  return placement;
}

void Links::PlaceAtReset(const LinkColumns& columns, int64_t row, Slot slot, Placement& placement) {
  const Incoming& incoming = columns.incoming;
  const NamedFrames::Name env = {incoming.source, incoming.worker_envs
                                                      ? incoming.worker_envs->EnvOf(row)
                                                      : incoming.lanes[row]};
  // After a cut too, or the name would be left for a later episode to take.
  Placement after_cut;
  if (placement.slot == kNoSlot) named_.Take(env, placement.begins_episode ? placement : after_cut);
  if (columns.IsDone(row)) named_.Put(env, keys_.KeyOf(slot), slot);
}

template <typename Place>
void Links::AddRows(std::span<const Slot> slots, const LinkColumns& columns, int64_t row,
                    Place place) {
  // Local copies stay in registers, where the stores to the links cannot alias them.
  const LinkColumns local = columns;
  LinkAudit::Tally tally = tally_;
  const bool by_env = local.incoming.knows_envs && local.incoming.linking != Linking::kByKey;
  for (const Slot slot : slots) {
    Placement placement = place(local, row, keys_.KeyOf(slot), slot);
    if (local.hashes != nullptr && local.step == nullptr) CheckByObservation(local, row, placement);
    const bool done = local.IsDone(row);
    tally.Count(placement, done);
    if (by_env && (done || placement.slot == kNoSlot)) [[unlikely]] {
      // Through a copy, so that the placements of other frames can stay in registers.
      Placement at_reset = placement;
      PlaceAtReset(columns, row, slot, at_reset);
      placement = at_reset;
    }
    const bool follows = placement.slot != kNoSlot && keys_.KeyOf(placement.slot) == placement.key;
    links_.Edit(slot) = {
        .before = follows ? placement.slot : kNoSlot,
        .after = kNoSlot,
        .reward = local.reward != nullptr ? local.reward[row] : 0,
        .begins_episode = placement.begins_episode,
        .done = done,
        .terminated = local.terminated != nullptr
                          ? local.terminated[row]
                          : done && (local.truncated == nullptr || !local.truncated[row]),
        .reset_follows = false};
    if (follows) {
      Link& before = links_.Edit(placement.slot);
      before.after = slot;
      before.reset_follows = placement.begins_episode;
    }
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
    case Linking::kByKey:
      return AddRows(slots, columns, first_row,
                     [this](const auto&... frame) { return PlaceCopy(frame...); });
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
  named_.ForgetDeparted();
}

int64_t Links::EndEpisodes(const Writers& writers) {
  for (OpenObservation& open : open_observations_) {
    if (writers.contains(open.writer)) open = {};
  }
  const std::vector<DeclaredTails::Entry> ended = declared_.End(writers);
  for (const auto& [lane, tail] : ended) {
    // Episodes that are linked by ids are among those whose envs are not known.
    if (audit_.KnowsEnvOf(tail.key)) named_.Put(lane, tail.key, tail.slot);
  }
  for (const uint64_t writer : writers) named_.Forget(SourceOfCopies(writer));
  return std::ssize(ended) + matcher_.End(writers);
}

void Links::Tails::Save(v1::SavedContents& saved) const {
  const auto save = [](const auto& entries, auto& field) {
    for (const auto& [id, tail] : entries) {
      v1::SavedTail& kept = *field.Add();
      kept.set_source(id.first);
      kept.set_episode(id.second);
      tail.Save(kept);
    }
  };
  save(declared, *saved.mutable_tails());
  save(named, *saved.mutable_named_frames());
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
    links_.Edit(before).reset_follows = links_[slot].begins_episode;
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
  for (const v1::SavedTail& kept : saved.named_frames()) {
    FOREBAY_ASSIGN(const Tail tail, read(kept));
    named_.Put({kept.source(), kept.episode()}, tail.key, tail.slot);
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
  return audit_.Restore(saved.audit(), saved.next_key(), [&](int64_t key) {
    return std::count_if(stored.begin(), stored.end(),
                         [&](Slot slot) { return keys_.KeyOf(slot) < key; });
  });
}

}  // namespace forebay::server
