#pragma once

#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "server/replay/index/keys.h"
#include "server/replay/index/tail.h"

namespace forebay::v1 {
class SavedTailMatcher;
}

namespace forebay::server {

// The open episodes of callers that name no writer. Neither a write's shape nor its handle says
// which env a frame is of, so each frame looks among all tails for the one that it continues: by
// its id and step if it has an id, and otherwise by its observation.
//
// A match is trusted only while it is the only reading. There is a second one when two tails fit a
// frame, or when a frame that fits none would have fitted a tail that another frame has just taken.
class TailMatcher {
 public:
  // What tells whether a frame that follows nothing begins an episode. The fields are those of
  // SavedTailMatcher.
  struct Counts {
    int64_t resets_due = 0;
    int64_t lost_tails = 0;
    int64_t surplus_key = 0;
    int64_t tails_before_surplus = 0;
    int64_t cleared_below = 0;
    bool has_linked = false;
  };

  // A plain copy for a checkpoint. Any thread may save it.
  struct Snapshot {
    void Save(v1::SavedTailMatcher& saved) const;

    std::vector<std::pair<uint64_t, Tail>> tails;
    std::vector<uint64_t> recent_matches;
    Counts counts;
  };

  explicit TailMatcher(const Keys& keys) : keys_(keys) {}

  // Places a write's row, and keeps it as a tail. A write's rows come in order.
  Placement Add(const LinkColumns& columns, int64_t row, int64_t key, Slot slot);
  // The frame that was added last may have begun an episode after all, and so used up a reset.
  void OnLinkTakenBack() { counts_.resets_due -= start_would_use_reset_ ? 1 : 0; }
  // Whether a surplus frame may have come after a gap. It cannot have, once every episode that was
  // open at the time has gone on.
  bool MayHaveGap() const { return counts_.tails_before_surplus > 0; }

  void Cut(uint64_t writer);
  // For a write after a gap. The next frame with one of its lost_ids will not count as a start.
  void NoteLostIds(const LinkColumns& columns);
  // These writers' next frames will begin episodes. Returns how many were open.
  int64_t End(const Writers& writers);
  // The tails stay, so that the frames that follow them are not taken for starts.
  void OnCleared();

  int64_t bytes() const {
    return static_cast<int64_t>(tails_.capacity() * (sizeof(decltype(tails_)::value_type) + 1));
  }

  Snapshot Copy() const;
  // All but the tails, which come one by one.
  void Restore(const v1::SavedTailMatcher& saved, bool crashed);
  void RestoreTail(uint64_t hash, const Tail& tail) { Insert(hash, tail); }

 private:
  using Candidates = absl::InlinedVector<Tail, 1>;

  Placement MatchId(const LinkColumns& columns, int64_t row, uint64_t hash, int64_t key);
  Placement MatchObservation(const LinkColumns& columns, int64_t row, uint64_t hash, int64_t key);
  // Whether a start at this row would be an env's very first, and so replace no episode.
  bool MayBringEnv(const Incoming& incoming, int64_t row) const;
  // For a frame with no id and no tail to follow.
  Placement PlaceStart(const Incoming& incoming, int64_t row, int64_t key);
  int64_t OpenTails() const { return static_cast<int64_t>(count_) + (newest_.key >= 0 ? 1 : 0); }

  bool IsStored(const Tail& tail) const {
    return tail.slot != kNoSlot && keys_.KeyOf(tail.slot) == tail.key;
  }
  void Insert(uint64_t hash, const Tail& tail);
  // Moves newest_ to tails_.
  void Settle();
  // Returns how many it erased.
  template <typename Predicate>
  int64_t EraseTails(Predicate erases);
  void RecordMatch(uint64_t hash, bool adjacent);
  bool WasMatched(uint64_t hash) const;

  // At twice this many tails, all but this many are forgotten, so shuffled frames take bounded
  // memory.
  static constexpr size_t kKept = 131072;
  static constexpr size_t kRecentMatches = 16384;
  // Beyond these the oldest is dropped, which bounds the work for each frame. Two equal
  // observations are already ambiguous, while many callers may be at the same id.
  static constexpr size_t kMaxTailsOfObservation = 4;
  static constexpr size_t kMaxTailsOfId = 1024;

  const Keys& keys_;
  // By the hash that the next step would have.
  absl::flat_hash_map<uint64_t, Candidates> tails_;
  size_t count_ = 0;
  // Whether the frames have ids. It is the same for every write, and unknown before the first.
  bool by_id_ = true;
  // The last frame's tail stays out of tails_, since most often the next frame takes it.
  Tail newest_;
  uint64_t newest_hash_ = 0;
  // The hashes that frames were last linked by, each at the place that its bits give. Links between
  // a write's adjacent rows have the second half, where a long run of them overwrites no other.
  std::vector<uint64_t> recent_matches_;

  Counts counts_;
  // Of the write under way: it may bring new envs; a row has followed another; a row has followed
  // its neighbour in the lane.
  bool is_first_write_ = false;
  bool write_has_linked_ = false;
  bool axis_is_time_ = false;
  // Of the frame that was added last, if its link changes hands.
  bool start_would_use_reset_ = false;
};

}  // namespace forebay::server
