#pragma once

#include <array>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "server/replay/index/keys.h"
#include "server/replay/index/tail.h"

namespace forebay::server {

// The open episodes of collectors and named writers, and the envs of vector steps. The caller has
// declared which episode each frame belongs to, so each id or lane of a source has one tail.
class DeclaredTails {
 public:
  // A source, and a trajectory id or a lane.
  using EpisodeId = std::pair<uint64_t, int64_t>;
  using Entry = std::pair<EpisodeId, Tail>;

  explicit DeclaredTails(const Keys& keys) : keys_(keys) {}

  // Places a write's row, and makes it its episode's tail. Inline, since collectors' frames come
  // this way by the million.
  [[gnu::always_inline]] Placement Add(const LinkColumns& columns, int64_t row, int64_t key,
                                       Slot slot) {
    const Incoming& incoming = columns.incoming;
    Tail& tail = TailOf({incoming.source, columns.episode != nullptr ? columns.episode[row] : 0});
    const bool has_step = columns.step != nullptr;
    const int64_t step = columns.StepOf(row);
    const bool is_next =
        tail.key >= 0 && (!has_step || (step > tail.step && step - 1 == tail.step));
    const bool same_session = tail.session == incoming.session;
    const bool continues = columns.hashes != nullptr && tail.next_observation != 0
                               ? columns.hashes[row].current == tail.next_observation
                               : same_session || (incoming.linking == Linking::kById && has_step);
    Placement placement;
    if (is_next && continues) {
      placement = {.key = tail.key, .slot = tail.slot, .changes_hands = !same_session};
    } else {
      placement.begins_episode =
          has_step ? step == 0 : !incoming.sampled && (tail.key < 0 || !same_session);
      placement.refuted = is_next && tail.slot != kNoSlot;
    }
    tail = columns.TailOf(row, columns.IsDone(row) ? -1 : key, slot);
    return placement;
  }

  // The write's first frame of each episode will neither follow a stored one nor count as a start.
  void CutAfterGap(const LinkColumns& columns);
  // Cuts the episodes of a vector step's masked envs.
  void CutMasked(const Incoming& incoming);
  void Cut(uint64_t writer);
  // These writers' next frames will begin episodes. Returns those that were open.
  std::vector<Entry> End(const Writers& writers);

  // Forgets the episodes whose last frames have left, if there are many.
  void ForgetDeparted();
  int64_t bytes() const { return static_cast<int64_t>(tails_.capacity() * (sizeof(Entry) + 1)); }

  // For checkpoints.
  std::vector<Entry> Copy() const;
  void Restore(EpisodeId id, const Tail& tail) { tails_[id] = tail; }

 private:
  Tail& TailOf(EpisodeId id) {
    Entry& recent = recent_[(id.first + id.second) % recent_.size()];
    if (recent.first != id) Recall(id, recent);
    return recent.second;
  }
  // Puts the episode's tail, or none, in place of another recent one.
  void Recall(EpisodeId id, Entry& recent);

  // Below this many tails none is forgotten: without a step column, only its tail shows that an
  // episode began before the frames that are stored.
  static constexpr size_t kAlwaysKept = 65536;

  const Keys& keys_;
  // Each tail is in one of these two. The ids of open episodes are mostly close together, so most
  // frames find theirs in the first, by its low bits, and are spared the hashing.
  std::array<Entry, 1024> recent_;
  absl::flat_hash_map<EpisodeId, Tail> tails_;
  size_t forget_at_ = kAlwaysKept;
};

}  // namespace forebay::server
