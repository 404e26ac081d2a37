#include "server/replay/index/tail_matcher.h"

#include <algorithm>

#include "core/util/random.h"
#include "forebay/v1/checkpoint.pb.h"

namespace forebay::server {
namespace {

// Checkpoints hold such values, so the function must never change. It never gives 0.
uint64_t HashOfStep(uint64_t source, uint64_t id_or_observation, uint64_t step) {
  return Random(source + id_or_observation + step * 0xD1B54A32D192ED03).Bits() | 1;
}

// How well a tail with a frame's id and step fits the frame. The caller's own fits best, since
// callers number their episodes independently.
enum class Fit { kNone, kOtherSession, kOwn };

Fit FitOf(const Tail& tail, const LinkColumns& columns, int64_t row) {
  const Incoming& incoming = columns.incoming;
  const bool compared = columns.hashes != nullptr && tail.next_observation != 0;
  if (compared && columns.hashes[row].current != tail.next_observation) return Fit::kNone;
  if (tail.session == incoming.session && tail.writer == incoming.writer) return Fit::kOwn;
  return compared || columns.step != nullptr ? Fit::kOtherSession : Fit::kNone;
}

Placement Following(const Tail& tail, const Incoming& incoming) {
  return {.key = tail.key, .slot = tail.slot, .changes_hands = tail.writer != incoming.writer};
}

}  // namespace

Placement TailMatcher::Add(const LinkColumns& columns, int64_t row, int64_t key, Slot slot) {
  if (row == 0) {
    is_first_write_ = columns.incoming.first_write || !counts_.has_linked;
    write_has_linked_ = axis_is_time_ = false;
  }
  const bool by_id = by_id_ = columns.episode != nullptr;
  const bool has_step = columns.step != nullptr;
  const auto step = static_cast<uint64_t>(columns.StepOf(row));
  const uint64_t source = columns.incoming.source;
  const uint64_t hash =
      HashOfStep(source, by_id ? columns.episode[row] : columns.hashes[row].current, step);
  Placement placement =
      by_id ? MatchId(columns, row, hash, key) : MatchObservation(columns, row, hash, key);
  if (has_step) placement.begins_episode = placement.key < 0 && step == 0;
  start_would_use_reset_ = placement.changes_hands && !by_id && counts_.resets_due > 0 &&
                           !MayBringEnv(columns.incoming, row);
  // A sample has the same frame many times, and its draws need not follow one another.
  if (columns.incoming.sampled) {
    placement.ambiguous = false;
    placement.refuted = placement.key < 0 && step > 0;
  }
  counts_.has_linked |= placement.key >= 0;
  if (placement.key >= 0 && placement.key < counts_.surplus_key && MayHaveGap())
    --counts_.tails_before_surplus;
  write_has_linked_ |= placement.key >= 0;
  axis_is_time_ |= row > 0 && placement.key == key - 1;

  Settle();
  if (columns.IsDone(row)) {
    ++counts_.resets_due;
  } else {
    newest_ = columns.TailOf(row, key, slot);
    newest_hash_ = HashOfStep(source, by_id ? columns.episode[row] : columns.hashes[row].next,
                              has_step ? step + 1 : 0);
  }
  return placement;
}

Placement TailMatcher::MatchId(const LinkColumns& columns, int64_t row, uint64_t hash,
                               int64_t key) {
  if (row > 0 && newest_.key == key - 1 && newest_hash_ == hash &&
      FitOf(newest_, columns, row) == Fit::kOwn) {
    return Following(std::exchange(newest_, {}), columns.incoming);
  }
  Settle();
  const Incoming& incoming = columns.incoming;
  const uint64_t match = columns.hashes != nullptr ? hash + 2 * columns.hashes[row].current : hash;
  Candidates& candidates = tails_[hash];
  count_ -= candidates.size();
  Placement placement;
  Fit best = Fit::kNone;
  Tail* chosen = nullptr;
  for (Tail& tail : candidates) {
    const Fit fit = FitOf(tail, columns, row);
    if (fit == Fit::kNone || fit < best) continue;
    placement.ambiguous = fit == best;
    best = fit;
    chosen = &tail;
  }
  if (chosen != nullptr) {
    if (!placement.ambiguous) placement = Following(*chosen, incoming);
    if (best == Fit::kOtherSession) RecordMatch(match, /*adjacent=*/false);
    candidates.erase(chosen);
  } else {
    const auto is_callers = [&](const Tail& tail) { return tail.writer == incoming.writer; };
    const Tail* const own = std::find_if(candidates.begin(), candidates.end(), is_callers);
    placement.refuted = own != candidates.end() && own->slot != kNoSlot;
    placement.ambiguous = WasMatched(match);
    placement.begins_episode = !incoming.sampled && !incoming.after_gap &&
                               (own == candidates.end() || own->session != incoming.session);
    // With steps, the tail may be of another episode that has the same id, and still be continued.
    if (own != candidates.end() && columns.step == nullptr) candidates.erase(own);
  }
  count_ += candidates.size();
  if (candidates.empty()) tails_.erase(hash);
  return placement;
}

Placement TailMatcher::MatchObservation(const LinkColumns& columns, int64_t row, uint64_t hash,
                                        int64_t key) {
  const auto found = tails_.find(hash);
  const bool fits_newest = newest_.key >= 0 && newest_hash_ == hash;
  if (found == tails_.end() && fits_newest) {
    RecordMatch(hash, /*adjacent=*/row > 0);
    return Following(std::exchange(newest_, {}), columns.incoming);
  }
  if (found == tails_.end()) {
    // A lone env may well begin an episode where it has been before.
    const bool lone_reset = OpenTails() == 0 && counts_.resets_due > 0 && columns.StepOf(row) == 0;
    Placement placement =
        columns.step != nullptr ? Placement() : PlaceStart(columns.incoming, row, key);
    placement.ambiguous = !lone_reset && WasMatched(hash);
    return placement;
  }
  RecordMatch(hash, /*adjacent=*/false);
  Candidates& candidates = found->second;
  count_ -= candidates.size();
  if (fits_newest) candidates.push_back(std::exchange(newest_, {}));
  // The oldest come first. Those from before a clear count only where nothing else fits.
  const Tail taken = candidates.back();
  candidates.pop_back();
  const bool ambiguous = !candidates.empty() && (candidates.back().key >= counts_.cleared_below ||
                                                 taken.key < counts_.cleared_below);
  // An abandoned episode would otherwise make frames ambiguous for ever.
  candidates.erase(std::remove_if(candidates.begin(), candidates.end(),
                                  [this](const Tail& tail) { return !IsStored(tail); }),
                   candidates.end());
  count_ += candidates.size();
  if (candidates.empty()) tails_.erase(found);
  if (ambiguous) return {.ambiguous = true};
  return Following(taken, columns.incoming);
}

// New envs come in a write's first step: before any link or, along time, at the head of each lane.
bool TailMatcher::MayBringEnv(const Incoming& incoming, int64_t row) const {
  const bool heads_lane = axis_is_time_ && incoming.lanes[row] != incoming.lanes[row - 1];
  return is_first_write_ && !incoming.after_gap && (!write_has_linked_ || heads_lane);
}

// Such a frame is an episode's first, or else comes after steps that were left out. It is a start
// if it is an env's very first, or if an episode is due to be replaced.
Placement TailMatcher::PlaceStart(const Incoming& incoming, int64_t row, int64_t key) {
  if (MayBringEnv(incoming, row)) return {.begins_episode = true};
  if (counts_.resets_due > 0) {
    --counts_.resets_due;
    return {.begins_episode = !incoming.after_gap};
  }
  if (counts_.lost_tails > 0 || incoming.after_gap) {
    counts_.lost_tails = std::max<int64_t>(counts_.lost_tails - 1, 0);
    return {};
  }
  counts_.surplus_key = key;
  counts_.tails_before_surplus = OpenTails();
  return {.begins_episode = true, .refuted = true, .surplus = true};
}

void TailMatcher::Cut(uint64_t writer) {
  newest_.CutIfOf(writer);
  for (auto& [hash, candidates] : tails_) {
    for (Tail& tail : candidates) tail.CutIfOf(writer);
  }
}

void TailMatcher::NoteLostIds(const LinkColumns& columns) {
  // Steps show by themselves which frame is an episode's first.
  if (columns.episode == nullptr || columns.step != nullptr) return;
  Settle();
  by_id_ = true;
  const Incoming& incoming = columns.incoming;
  const auto is_writers = [&](const Tail& tail) { return tail.writer == incoming.writer; };
  for (const int64_t id : incoming.lost_ids) {
    const uint64_t hash = HashOfStep(incoming.source, id, 0);
    const auto found = tails_.find(hash);
    if (found == tails_.end() || std::ranges::none_of(found->second, is_writers))
      Insert(hash, TailAfterGap(incoming));
  }
}

int64_t TailMatcher::End(const Writers& writers) {
  Settle();
  const int64_t ended = EraseTails([&](const Tail& tail) { return writers.contains(tail.writer); });
  counts_.resets_due += ended;
  return ended;
}

void TailMatcher::OnCleared() {
  counts_.cleared_below = keys_.next_key();
  recent_matches_.clear();
  counts_.tails_before_surplus = 0;
}

void TailMatcher::Insert(uint64_t hash, const Tail& tail) {
  Candidates& candidates = tails_[hash];
  candidates.push_back(tail);
  if (candidates.size() > (by_id_ ? kMaxTailsOfId : kMaxTailsOfObservation)) {
    candidates.erase(candidates.begin());
    return;
  }
  if (++count_ < 2 * kKept) return;
  std::vector<int64_t> keys;
  counts_.lost_tails += EraseTails([&](const Tail& kept) {
    if (IsStored(kept)) keys.push_back(kept.key);
    return !IsStored(kept);
  });
  if (keys.size() <= kKept) return;
  const auto oldest_kept = keys.end() - kKept;
  std::nth_element(keys.begin(), oldest_kept, keys.end());
  counts_.lost_tails += EraseTails([&](const Tail& kept) { return kept.key < *oldest_kept; });
}

void TailMatcher::Settle() {
  if (newest_.key >= 0) Insert(newest_hash_, std::exchange(newest_, {}));
}

template <typename Predicate>
int64_t TailMatcher::EraseTails(Predicate erases) {
  const size_t before = std::exchange(count_, 0);
  for (auto entry = tails_.begin(); entry != tails_.end();) {
    const auto seen = entry++;
    Candidates& candidates = seen->second;
    candidates.erase(std::remove_if(candidates.begin(), candidates.end(), erases),
                     candidates.end());
    count_ += candidates.size();
    if (candidates.empty()) tails_.erase(seen);
  }
  return static_cast<int64_t>(before - count_);
}

void TailMatcher::RecordMatch(uint64_t hash, bool adjacent) {
  if (recent_matches_.empty()) recent_matches_.resize(2 * kRecentMatches);
  recent_matches_[(hash >> 1) % kRecentMatches + (adjacent ? kRecentMatches : 0)] = hash;
}

bool TailMatcher::WasMatched(uint64_t hash) const {
  const size_t place = (hash >> 1) % kRecentMatches;
  return !recent_matches_.empty() &&
         (recent_matches_[place] == hash || recent_matches_[place + kRecentMatches] == hash);
}

TailMatcher::Snapshot TailMatcher::Copy() const {
  Snapshot copy = {{}, recent_matches_, counts_};
  copy.tails.reserve(count_ + 1);
  for (const auto& [hash, candidates] : tails_) {
    for (const Tail& tail : candidates) copy.tails.emplace_back(hash, tail);
  }
  if (newest_.key >= 0) copy.tails.emplace_back(newest_hash_, newest_);
  return copy;
}

void TailMatcher::Snapshot::Save(v1::SavedTailMatcher& saved) const {
  for (const auto& [hash, tail] : tails) {
    v1::SavedTail& kept = *saved.add_tails();
    kept.set_source(hash);
    tail.Save(kept);
  }
  for (const uint64_t hash : recent_matches) {
    if (hash != 0) saved.add_recent_matches(hash);
  }
  saved.set_resets_due(counts.resets_due);
  saved.set_lost_tails(counts.lost_tails);
  saved.set_surplus_key(counts.surplus_key);
  saved.set_tails_before_surplus(counts.tails_before_surplus);
  saved.set_cleared_below(counts.cleared_below);
  saved.set_has_linked(counts.has_linked);
}

void TailMatcher::Restore(const v1::SavedTailMatcher& saved, bool crashed) {
  counts_ = {saved.resets_due(),           saved.lost_tails(),    saved.surplus_key(),
             saved.tails_before_surplus(), saved.cleared_below(), saved.has_linked()};
  // Every env may have gone on in what the crash lost, those that were due a reset too.
  if (crashed) counts_.lost_tails += saved.tails_size() + std::exchange(counts_.resets_due, 0);
  for (const uint64_t hash : saved.recent_matches()) RecordMatch(hash, /*adjacent=*/false);
}

}  // namespace forebay::server
