#pragma once

#include <array>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "server/replay/ingest.h"
#include "server/replay/keys.h"

namespace forebay::server {

// A stored frame's place in its episode. The reward is here too, so that returns can be worked out
// on the host whatever device holds the frames.
struct Link {
  // The steps on either side, if they are stored.
  Slot before;
  Slot after;
  float reward;
  bool begins_episode;
  bool done;
  bool terminated;
};

// The newest frame of an episode that has not ended. It may have left since.
struct Tail {
  // Negative for no tail.
  int64_t key = -1;
  int64_t step = 0;
  // kNoSlot after a cut.
  Slot slot = kNoSlot;
};

// Joins each frame to the step before it, as it is written.
class Links {
 public:
  // A write's columns, looked up once. Those that it lacks are null.
  struct Columns {
    explicit Columns(const Incoming& incoming);

    const Incoming& incoming;
    const int64_t* traj_id;
    const int64_t* step;
    const float* reward;
    const bool* done;
    const bool* terminated;
    const bool* truncated;
  };

  Links(int64_t slots, const Keys& keys, Arena& arena)
      : watch_(arena.watch()), keys_(keys), links_(arena.Take<Link>(slots)) {}

  const Link& operator[](Slot slot) const { return links_[slot]; }

  // For the write's rows from `first_row` on. The slots have their keys.
  void Add(std::span<const Slot> slots, const Columns& columns, int64_t first_row);

  void Remove(Slot slot) {
    const Link& link = links_[slot];
    if (link.before != kNoSlot) links_[link.before].after = kNoSlot;
    if (link.after == kNoSlot) return;
    watch_.Before(link.after);
    links_[link.after].before = kNoSlot;
  }

  // The write's first frame of each episode will neither follow a stored one nor count as a start.
  void Cut(const Columns& columns);

  // For checkpoints, which leave `after` out.
  std::span<Link> by_slot() const { return links_; }
  // A plain copy, which takes far less time than messages would. Any thread may save it.
  struct Tails {
    void Save(v1::SavedContents& saved) const;

    std::vector<std::pair<std::pair<uint64_t, int64_t>, Tail>> entries;
  };
  Tails CopyTails() const;
  // Once the keys are restored and by_slot() is filled. After a crash every tail is cut.
  Status Restore(const v1::SavedContents& saved, std::span<const Slot> stored, bool crashed);

 private:
  // A source, and a trajectory id or a lane.
  using EpisodeId = std::pair<uint64_t, int64_t>;

  bool CanFollow(const Tail& tail) const {
    return tail.slot != kNoSlot && keys_.KeyOf(tail.slot) == tail.key;
  }
  Tail& TailOf(const Columns& columns, int64_t row);
  void AddRow(Slot slot, const Columns& columns, int64_t row);
  // Puts the episode's tail, or none, in place of another recent one.
  void Recall(EpisodeId id, std::pair<EpisodeId, Tail>& recent);

  // Below this many tails none is forgotten: without a step column, only its tail shows that an
  // episode began before the frames that are stored.
  static constexpr size_t kTailsAlwaysKept = 65536;

  const SlotWatch& watch_;
  const Keys& keys_;
  std::span<Link> links_;
  // Each tail is in one of these two. The ids of open episodes are mostly close together, so most
  // frames find theirs in the first, by its low bits, and are spared the hashing.
  std::array<std::pair<EpisodeId, Tail>, 1024> recent_tails_;
  absl::flat_hash_map<EpisodeId, Tail> tails_;
  size_t forget_at_ = kTailsAlwaysKept;
};

}  // namespace forebay::server
