#include "server/replay/index/link_audit.h"

#include <algorithm>

#include "core/util/text.h"
#include "forebay/v1/checkpoint.pb.h"
#include "server/saved.h"

namespace forebay::server {
namespace {

constexpr char kHowToDeclare[] =
    "write each vector step with add_step, give each env a writer= of its own (the batch's last "
    "axis is then time), or add the columns \"collector/traj_ids\" and \"collector/step\"";

// A few links are cut by gaps and resets, and a first vector step has none. Past these numbers, the
// frames do not follow one another at all.
constexpr int64_t kManyCuts = 4;
constexpr int64_t kManyLoneWrites = 64;

LinkAudit::Doubt DoubtOf(const LinkColumns& columns, const LinkAudit::Tally& tally) {
  const Incoming& incoming = columns.incoming;
  if (tally.ambiguous) {
    if (incoming.linking == Linking::kByKey) return LinkAudit::Doubt::kCopiedWithoutLinks;
    return columns.episode != nullptr ? LinkAudit::Doubt::kRepeatedIds
                                      : LinkAudit::Doubt::kRepeatedObservations;
  }
  // An episode of one step has no link to find.
  if (tally.ends == incoming.frames.rows() && tally.made == 0) return LinkAudit::Doubt::kNone;
  if (incoming.linking == Linking::kNone && !incoming.sampled)
    return LinkAudit::Doubt::kNothingToLinkBy;
  const bool sees_time_limits = columns.truncated != nullptr || columns.done != nullptr ||
                                columns.hashes != nullptr || columns.step != nullptr;
  return incoming.linking == Linking::kByLane && !incoming.sampled && !sees_time_limits
             ? LinkAudit::Doubt::kUnseenTimeLimits
             : LinkAudit::Doubt::kNone;
}

// A column that other libraries' users would take for the end of an episode.
const Column* MisnamedFlag(const Schema& schema) {
  for (const Column& c : schema.columns()) {
    const std::string leaf = c.name.substr(c.name.rfind('/') + 1);
    for (const char* name : {"done", "dones", "terminal", "terminals", "terminated", "terminateds",
                             "termination", "terminations", "is_terminal"}) {
      if (leaf == name && c.elements() == 1) return &c;
    }
  }
  return nullptr;
}

Status CheckEndFlags(const Query& query, const Schema& schema) {
  if (schema.Find(column::kTerminated) || schema.Find(column::kDone)) return OkStatus();
  // A slice needs only to know where episodes part, which ids say too.
  if (query.n_step == 0 && !query.episodes && schema.Find(column::kTrajId)) return OkStatus();
  const Column* const misnamed = MisnamedFlag(schema);
  if (misnamed == nullptr && schema.Find(column::kTruncated)) return OkStatus();
  return Error(StatusCode::kFailedPrecondition,
               "n_step, slices and episodes need to know where episodes end; write the columns "
               "\"next/terminated\" and \"next/truncated\", or \"next/done\"{}",
               misnamed == nullptr ? "" : ", in place of " + Quote(misnamed->name));
}

}  // namespace

void LinkAudit::OnWrite(const LinkColumns& columns, const Tally& tally, int64_t next_key,
                        int64_t size) {
  if (const Doubt doubt = DoubtOf(columns, tally); doubt != Doubt::kNone) {
    doubt_ = doubt;
    doubtful_ = {next_key, size};
  }
  const bool copied = columns.incoming.linking == Linking::kByKey;
  if (tally.surplus) (copied ? copied_unsure_starts_ : unsure_starts_) = {next_key, size};
  if (!columns.incoming.knows_envs) unknown_envs_ = {next_key, size};
  made_ += tally.made;
  cut_ += tally.cut;
  // Halving lets old writes count for less and less.
  while (made_ + cut_ > 2 * size + 2 * kManyCuts) {
    made_ -= made_ / 2;
    cut_ /= 2;
  }
  if (made_ > 0 || columns.incoming.linking != Linking::kByMatch || columns.episode != nullptr)
    return;
  const int64_t steps = columns.incoming.frames.rows() - tally.ends;
  lone_writes_ += steps > 0 && !columns.incoming.first_write ? 1 : 0;
  lone_steps_ += steps;
  lone_ends_ += tally.ends;
}

std::string LinkAudit::Problem() const {
  switch (doubtful_.stored > 0 ? doubt_ : Doubt::kNone) {
    case Doubt::kRepeatedObservations:
      return fmt::format(
          "observations repeat, so they do not show which frame follows which; clear the table, "
          "reset the envs, call end_episodes, and {}",
          kHowToDeclare);
    case Doubt::kRepeatedIds:
      return "unfinished episodes have the same id and step, so it is not known which frame "
             "follows which; clear the table, and give each source of frames a writer= of its own";
    case Doubt::kNothingToLinkBy:
      return fmt::format(
          "nothing shows which frame follows which; write \"next/observation\" with the dtype and "
          "shape of \"observation\", or clear the table and {}",
          kHowToDeclare);
    case Doubt::kUnseenTimeLimits:
      return "nothing shows where an episode met a time limit; write the column "
             "\"next/truncated\", \"next/done\" or \"next/observation\" too";
    case Doubt::kCopiedWithoutLinks:
      return "the frames are copies from a table that did not know which follows which; sample "
             "that "
             "table in the same way, and its error says what to add";
    case Doubt::kNone:
      break;
  }
  if (cut_ >= kManyCuts && cut_ > made_) {
    return "most frames follow no other. An \"observation\" must equal the step before's "
           "\"next/observation\", byte for byte, so copy one that the env overwrites before you "
           "step. With writer= the batch's last axis is time, so write a vector step with "
           "add_step, and give each vector env its own writer= or handle. "
           "Where observations repeat, an env's steps must come through one handle. "
           "A sample's rows count as separate draws while they have their \"sample/key\", and a "
           "scan's "
           "batches must be written in order";
  }
  const bool has_ended = lone_ends_ > 0 && lone_steps_ > lone_ends_;
  if (made_ == 0 && (has_ended || lone_writes_ >= kManyLoneWrites)) {
    return "no frame follows another; write each episode's steps in order, with an \"observation\" "
           "that equals the last step's \"next/observation\", byte for byte";
  }
  return "";
}

Status LinkAudit::Check(const Query& query, const Schema& schema, bool may_have_gap) const {
  const bool follows_links =
      query.n_step > 1 || query.length() > 1 || query.episodes || !query.future.empty();
  if (follows_links || query.n_step > 0) FOREBAY_TRY(CheckEndFlags(query, schema));
  const std::string problem = follows_links ? Problem() : "";
  if (problem.empty() && query.episodes && !KnowsStarts(may_have_gap)) {
    return Error(StatusCode::kFailedPrecondition,
                 "it is not known where episodes begin: a frame follows no other while an older "
                 "episode is unfinished, so steps or an end flag may be missing. Write "
                 "\"next/truncated\" at a time limit, call end_episodes at a reset by hand, or {}",
                 kHowToDeclare);
  }
  if (problem.empty() && query.across_episodes && !knows_envs()) {
    return Error(StatusCode::kFailedPrecondition,
                 "across_episodes needs to know which env each episode is of, and the table has "
                 "frames whose env is unknown. Write them with add_step, or through a collector's "
                 "tables. A writer= also serves, if the frames have no collector/traj_ids or "
                 "collector/cut");
  }
  if (problem.empty()) return OkStatus();
  return Error(StatusCode::kFailedPrecondition,
               "n_step, slices and episodes need linked steps, but {}", problem);
}

void LinkAudit::Save(v1::SavedLinkAudit& saved) const {
  saved.set_doubt(static_cast<int64_t>(doubt_));
  saved.set_doubtful_below(doubtful_.below);
  saved.set_unsure_starts_below(unsure_starts_.below);
  saved.set_copied_unsure_starts_below(copied_unsure_starts_.below);
  saved.set_unknown_envs_below(unknown_envs_.below);
  saved.set_made(made_);
  saved.set_cut(cut_);
  saved.set_lone_writes(lone_writes_);
  saved.set_lone_steps(lone_steps_);
  saved.set_lone_ends(lone_ends_);
}

Status LinkAudit::Restore(const v1::SavedLinkAudit& saved, int64_t next_key,
                          const std::function<int64_t(int64_t)>& count_below) {
  FOREBAY_TRY(Sound(saved.doubt() <= static_cast<int64_t>(Doubt::kCopiedWithoutLinks),
                    "the doubt about links"));
  doubt_ = static_cast<Doubt>(saved.doubt());
  doubtful_ = {saved.doubtful_below(), count_below(saved.doubtful_below())};
  unsure_starts_ = {saved.unsure_starts_below(), count_below(saved.unsure_starts_below())};
  copied_unsure_starts_ = {saved.copied_unsure_starts_below(),
                           count_below(saved.copied_unsure_starts_below())};
  const int64_t below = saved.has_unknown_envs_below() ? saved.unknown_envs_below() : next_key;
  unknown_envs_ = {below, count_below(below)};
  made_ = saved.made();
  cut_ = saved.cut();
  lone_writes_ = saved.lone_writes();
  lone_steps_ = saved.lone_steps();
  lone_ends_ = saved.lone_ends();
  return OkStatus();
}

}  // namespace forebay::server
