#pragma once

#include "server/replay/index/query.h"
#include "server/replay/index/tail.h"

namespace forebay::v1 {
class SavedLinkAudit;
}

namespace forebay::server {

// Knows when a table's links cannot be trusted, and refuses the samples that would follow them.
// Plain samples need no links, and are never refused.
class LinkAudit {
 public:
  // Why some stored frames may lack links, or have false ones. Checkpoints hold the numbers.
  enum class Doubt {
    kNone = 0,
    kRepeatedObservations = 1,
    kRepeatedIds = 2,
    kNothingToLinkBy = 3,
    kUnseenTimeLimits = 4,
    kCopiedWithoutLinks = 5,
  };

  // What became of one write's frames.
  struct Tally {
    void Count(const Placement& placement, bool done) {
      made += placement.key >= 0 ? 1 : 0;
      cut += placement.refuted ? 1 : 0;
      ends += done ? 1 : 0;
      ambiguous |= placement.ambiguous;
      surplus |= placement.surplus;
    }

    int64_t made = 0;
    int64_t cut = 0;
    int64_t ends = 0;
    bool ambiguous = false;
    bool surplus = false;
  };

  // After each write, when the table holds `size` frames whose keys are below `next_key`.
  void OnWrite(const LinkColumns& columns, const Tally& tally, int64_t next_key, int64_t size);
  void OnLeaving(int64_t key) {
    for (OldFrames* frames : {&doubtful_, &unsure_starts_, &copied_unsure_starts_, &unknown_envs_})
      frames->stored -= key < frames->below ? 1 : 0;
  }

  // As Links::Check. `may_have_gap` is TailMatcher's.
  Status Check(const Query& query, const Schema& schema, bool may_have_gap) const;
  bool knows_links() const { return Problem().empty(); }
  bool KnowsStarts(bool may_have_gap) const {
    return copied_unsure_starts_.stored == 0 && !(may_have_gap && unsure_starts_.stored > 0);
  }
  bool KnowsEnvOf(int64_t key) const { return key >= unknown_envs_.below; }
  bool knows_envs() const { return unknown_envs_.stored == 0; }

  void Save(v1::SavedLinkAudit& saved) const;
  // `count_below` gives the number of stored frames whose keys are below its argument.
  Status Restore(const v1::SavedLinkAudit& saved, int64_t next_key,
                 const std::function<int64_t(int64_t)>& count_below);

 private:
  // The frames that a table had at some moment: those with keys below `below`.
  struct OldFrames {
    int64_t below = 0;
    int64_t stored = 0;
  };

  // Empty if the links can be trusted.
  std::string Problem() const;

  // The doubt holds for as long as any of the frames that it was about is stored.
  Doubt doubt_ = Doubt::kNone;
  OldFrames doubtful_;
  // Those up to the last surplus frame. If there was a gap, any start among them may be false.
  OldFrames unsure_starts_;
  // The same for copies of such frames, whose gap no later frame can rule out.
  OldFrames copied_unsure_starts_;
  // Those up to the last write that did not say which env each episode is of.
  OldFrames unknown_envs_;
  // Recent links that were made, and declared ones that the observations cut.
  int64_t made_ = 0;
  int64_t cut_ = 0;
  // Before the first link: writes of unfinished episodes, and frames that did not and did end one.
  int64_t lone_writes_ = 0;
  int64_t lone_steps_ = 0;
  int64_t lone_ends_ = 0;
};

}  // namespace forebay::server
