#include "server/ranks.h"

#include <algorithm>
#include <numeric>

#include "core/util/text.h"
#include "server/checks.h"

namespace forebay::server {

struct RankGroup {
  struct Member {
    int64_t given = 0;
    int64_t used = 0;
  };

  // Brings the sums up to date.
  void Recount() {
    target = 0;
    for (const auto& [index, member] : members) target = std::max(target, member.given);
    if (end) target = end->batches;
    const int64_t before = std::exchange(owed, 0);
    for (const auto& [index, member] : members) owed += std::max<int64_t>(target - member.given, 0);
    if (owed == before || !groups.on_owed_) return;
    groups.on_owed_(std::accumulate(shape.begin(), shape.end(), owed - before, std::multiplies()));
  }

  void EndAfter(int64_t batches, Status status) {
    if (!end) groups.open_.erase(name);
    end = {batches, std::move(status)};
    Recount();
    groups.changed_.Notify();
  }

  std::string WaitReason() const {
    std::string ranks;
    for (int64_t index = 0; index < world_size; ++index) {
      const auto member = members.find(index);
      const bool awaited = all_joined ? member != members.end() && member->second.given < target
                                      : member == members.end();
      if (awaited) ranks += fmt::format("{}{}", ranks.empty() ? "" : ", ", index);
    }
    return fmt::format("waiting for rank {} of {} to {}", Abridge(ranks, 200), world_size,
                       all_joined ? "ask for its batch" : "join");
  }

  RankGroups& groups;
  const std::string name;
  const int64_t world_size;
  const Shape shape;
  // Those that are there now.
  std::map<int64_t, Member> members;
  bool all_joined = false;
  std::optional<Rank::End> end;
  // The batches that each is to have, and how many they lack of those in all.
  int64_t target = 0;
  int64_t owed = 0;
};

Rank::~Rank() {
  const int64_t used = group_->members.extract(index_).mapped().used;
  group_->Recount();
  if (end() && end()->batches <= used) return;
  group_->EndAfter(used, Error(StatusCode::kFailedPrecondition,
                               "rank {} of {} has left after {} batches, so no rank gets another",
                               index_, world_size(), used));
}

int64_t Rank::world_size() const { return group_->world_size; }
bool Rank::all_joined() const { return group_->all_joined; }
bool Rank::any_owed() const { return group_->owed > 0; }
std::string Rank::WaitReason() const { return group_->WaitReason(); }
const std::optional<Rank::End>& Rank::end() const { return group_->end; }

int64_t Rank::owed() const {
  return std::max<int64_t>(group_->target - group_->members.at(index_).given, 0);
}

void Rank::Count(int64_t given, int64_t used) {
  RankGroup::Member& member = group_->members.at(index_);
  member.used = used;
  if (std::exchange(member.given, given) != given) group_->Recount();
}

void Rank::FinishAfter(int64_t batches) {
  if (!end()) group_->EndAfter(batches, OkStatus());
}

Status CheckRank(const v1::Rank& rank) {
  constexpr double kMaxWorldSize = 4096;
  FOREBAY_TRY(InRange("world_size", rank.world_size(), 1, kMaxWorldSize));
  FOREBAY_TRY(InRange("rank", rank.rank(), 0, static_cast<double>(rank.world_size() - 1)));
  return rank.group().empty() ? OkStatus() : CheckName("group", rank.group());
}

StatusOr<std::unique_ptr<Rank>> RankGroups::Join(const v1::Rank& rank, const Shape& shape) {
  FOREBAY_TRY(CheckRank(rank));
  std::shared_ptr<RankGroup>& group = open_[rank.group()];
  if (group == nullptr)
    group = std::make_shared<RankGroup>(RankGroup{*this, rank.group(), rank.world_size(), shape});
  constexpr char kAdvice[] = "give each trainer a group of its own";
  if (group->world_size != rank.world_size()) {
    return Invalid("world_size is {}, but other ranks have joined with {}; {}", rank.world_size(),
                   group->world_size, kAdvice);
  }
  if (group->members.contains(rank.rank())) {
    return Error(StatusCode::kFailedPrecondition,
                 "rank {} of {} is taken; close the stream that has it, or {}", rank.rank(),
                 rank.world_size(), kAdvice);
  }
  if (group->shape != shape) {
    return Invalid("this rank's samples have the shape {}, but another's have {}", ShapeText(shape),
                   ShapeText(group->shape));
  }
  group->members[rank.rank()] = {};
  group->all_joined = std::ssize(group->members) == group->world_size;
  group->Recount();
  changed_.Notify();
  return std::make_unique<Rank>(group, rank.rank());
}

std::string RankGroups::WaitReason(const std::string& group) const {
  const auto found = open_.find(group);
  return found == open_.end() || found->second->all_joined ? "" : found->second->WaitReason();
}

}  // namespace forebay::server
