#include "server/collector/rank_readers.h"

#include "core/util/text.h"
#include "server/collector/assembly.h"

namespace forebay::server {

Status RankReaders::Join(const std::string& reader, const v1::Rank& rank) {
  FOREBAY_TRY(Within(label_, CheckName("reader", reader)));
  if (readers_.contains(reader))
    return Invalid("{}: reader {} has a rank already", label_, Quote(reader));
  StatusOr<std::unique_ptr<Rank>> joined = groups_.Join(rank);
  FOREBAY_TRY(Within(label_, joined.status()));
  Member member = {*std::move(joined), std::make_shared<Shared>()};
  for (const auto& [name, other] : readers_) {
    if (other.rank->SharesGroupWith(*member.rank)) member.shared = other.shared;
  }
  readers_[reader] = std::move(member);
  return OkStatus();
}

// A rank counts as given a batch once it has asked for it, so those that have not asked are owed.
StatusOr<RankReaders::Share> RankReaders::Next(const std::string& reader, int64_t received,
                                               const Fetch& fetch) {
  const auto found = readers_.find(reader);
  if (found == readers_.end()) {
    return Error(StatusCode::kFailedPrecondition,
                 "{}: this rank has left its group, or lost its connection; start all ranks again",
                 label_);
  }
  Rank& rank = *found->second.rank;
  Shared& shared = *found->second.shared;
  if (rank.end() && received >= rank.end()->batches) {
    FOREBAY_TRY(Within(label_, rank.end()->status));
    return Share{.finished = true};
  }
  if (received != shared.fetched && (received != shared.fetched - 1 || !shared.batch)) {
    return Error(StatusCode::kFailedPrecondition, "{}: the ranks are at batch {}, not {}", label_,
                 shared.fetched, received);
  }
  if (received == shared.fetched) {
    rank.Count(received + 1, received);
    if (!rank.all_joined() || rank.any_owed()) return Share();
    shared.batch.reset();
    FOREBAY_ASSIGN(Share whole, fetch());
    if (whole.finished) rank.FinishAfter(received);
    if (!whole.batch) return whole;
    shared = {received + 1, std::move(whole.batch)};
    changed_.Notify();
  }
  StatusOr<Batch> share = ShareOf(shared.batch.value(), rank.index(), rank.world_size());
  FOREBAY_TRY(Within(label_, share.status()));
  rank.Count(shared.fetched, shared.fetched);
  return Share{*std::move(share)};
}

std::string RankReaders::WaitReason(const std::string& reader) const {
  const auto found = readers_.find(reader);
  if (found == readers_.end()) return "";
  const Rank& rank = *found->second.rank;
  return rank.all_joined() && !rank.any_owed() ? "" : rank.WaitReason();
}

}  // namespace forebay::server
