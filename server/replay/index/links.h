#pragma once

#include <utility>

#include "server/replay/index/declared_tails.h"
#include "server/replay/index/link_audit.h"
#include "server/replay/index/named_frames.h"
#include "server/replay/index/seen_observations.h"
#include "server/replay/index/tail_matcher.h"

namespace forebay::server {

// How far a walk along links goes.
enum class Reach { kEpisode, kEnv };

// A stored frame's place among its env's steps. The reward is here too, so that returns can be
// worked out on the host whatever device holds the frames.
struct Link {
  Slot Before(Reach reach = Reach::kEpisode) const {
    return begins_episode && reach == Reach::kEpisode ? kNoSlot : before;
  }
  Slot After(Reach reach = Reach::kEpisode) const {
    return reset_follows && reach == Reach::kEpisode ? kNoSlot : after;
  }

  // The steps on either side, if they are stored. They may be of other episodes.
  Slot before;
  Slot after;
  float reward;
  bool begins_episode;
  bool done;
  bool terminated;
  // The frame `after` begins an episode.
  bool reset_follows;
};

// The next/observation of a recent frame that has not been followed, mixed with its writer.
struct OpenObservation {
  uint64_t hash = 0;
  uint64_t source = 0;
  uint64_t writer = 0;
};

// Joins each frame to the step before it, as it is written. A link is never guessed: the caller has
// declared it (DeclaredTails, NamedFrames), or the data shows it (TailMatcher). Where neither
// holds, LinkAudit refuses the samples that need links.
class Links {
 public:
  Links(int64_t slots, const Keys& keys, Arena& arena)
      : keys_(keys),
        links_(arena.TakeSaved<Link>(slots)),
        declared_(keys),
        matcher_(keys),
        named_(keys) {}

  const Link& operator[](Slot slot) const { return links_[slot]; }
  // Says what to add if the query needs links or end flags that the frames do not have.
  Status Check(const Query& query, const Schema& schema) const {
    return audit_.Check(query, schema, matcher_.MayHaveGap());
  }
  // Whether the links within episodes, the episodes' starts and their envs can be trusted.
  bool KnowsLinks() const { return audit_.knows_links(); }
  bool KnowsStarts() const { return audit_.KnowsStarts(matcher_.MayHaveGap()); }
  bool KnowsEnvs() const { return audit_.knows_envs(); }

  void SetReward(Slot slot, float reward) { links_.Edit(slot).reward = reward; }

  // A write calls these three in order, and Add once for each piece of its rows. The slots have
  // their keys.
  void BeginWrite(const LinkColumns& columns);
  void Add(std::span<const Slot> slots, const LinkColumns& columns, int64_t first_row);
  void EndWrite(const LinkColumns& columns);

  // While the frame still has its key.
  void Remove(Slot slot) {
    audit_.OnLeaving(keys_.KeyOf(slot));
    const Link& link = links_[slot];
    if (link.before != kNoSlot) links_.Edit(link.before).after = kNoSlot;
    if (link.after != kNoSlot) links_.Edit(link.after).before = kNoSlot;
  }
  // Once every frame is removed.
  void OnCleared();
  // For a vector step whose every env is masked, which is no write.
  void CutMasked(const Incoming& incoming) { declared_.CutMasked(incoming); }
  // The writer's open episodes will go on, but not from the frames that are stored.
  void CutEpisodes(uint64_t writer) {
    declared_.Cut(writer);
    matcher_.Cut(writer);
  }
  // These writers' next frames will begin episodes. Returns how many were open.
  int64_t EndEpisodes(const Writers& writers);

  // Of what is known about unfinished episodes.
  int64_t tail_bytes() const { return declared_.bytes() + matcher_.bytes() + named_.bytes(); }

  // For checkpoints, which leave `after` and `reset_follows` out.
  std::span<Link> by_slot() const { return links_.unwatched(); }
  // A plain copy, which takes far less time than messages would. Any thread may save it.
  struct Tails {
    void Save(v1::SavedContents& saved) const;

    std::vector<DeclaredTails::Entry> declared;
    TailMatcher::Snapshot matcher;
    LinkAudit audit;
    std::vector<OpenObservation> open_observations;
    SeenObservations seen;
    std::vector<NamedFrames::Entry> named;
  };
  Tails CopyTails() const {
    return {declared_.Copy(), matcher_.Copy(), audit_, open_observations_, seen_, named_.Copy()};
  }
  // Once the keys are restored and by_slot() is filled. After a crash every tail is cut.
  Status Restore(const v1::SavedContents& saved, std::span<const Slot> stored, bool crashed);

 private:
  OpenObservation& PlaceOf(uint64_t hash) {
    constexpr size_t kPlaces = 4096;
    if (open_observations_.empty()) [[unlikely]]
      open_observations_.resize(kPlaces);
    return open_observations_[(hash >> 1) % kPlaces];
  }
  // Whether a row goes on with an episode that its caller began in writes of another kind or shape.
  // The row is not linked then, but neither is it a start.
  bool ChangesSource(const LinkColumns& columns, int64_t row);
  // For frames with observations and no step numbers: takes back what the observations leave in
  // doubt, be it the link or the start.
  void CheckByObservation(const LinkColumns& columns, int64_t row, Placement& placement);
  Placement PlaceCopy(const LinkColumns& columns, int64_t row, int64_t key, Slot slot);
  // For the first or last frame of a run of steps whose env is known.
  void PlaceAtReset(const LinkColumns& columns, int64_t row, Slot slot, Placement& placement);
  // `place` gives a Placement for a row, its key and its slot.
  template <typename Place>
  void AddRows(std::span<const Slot> slots, const LinkColumns& columns, int64_t row, Place place);

  const Keys& keys_;
  SlotArray<Link> links_;
  DeclaredTails declared_;
  TailMatcher matcher_;
  NamedFrames named_;
  LinkAudit audit_;
  // Each is at the place that its hash gives.
  std::vector<OpenObservation> open_observations_;
  SeenObservations seen_;
  // Of the write under way.
  LinkAudit::Tally tally_;
};

}  // namespace forebay::server
