#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "core/data/schema.h"
#include "forebay/v1/service.pb.h"
#include "server/runtime/scheduler.h"

// Keeps the ranks of a trainer at the same number of batches: see v1::Rank. It knows only counts,
// and belongs to the domain of its table or collector.
namespace forebay::server {

class RankGroups;
struct RankGroup;

// One rank's place in its group. Destroying it leaves the group.
class Rank {
 public:
  // Every rank is to get this many batches, and then this status.
  struct End {
    int64_t batches;
    Status status;
  };

  Rank(std::shared_ptr<RankGroup> group, int64_t index) : group_(std::move(group)), index_(index) {}
  ~Rank();
  Rank(const Rank&) = delete;
  Rank& operator=(const Rank&) = delete;

  int64_t index() const { return index_; }
  int64_t world_size() const;
  bool SharesGroupWith(const Rank& other) const { return group_ == other.group_; }
  bool all_joined() const;
  // The batches that it lacks of the foremost rank's, or of the end.
  int64_t owed() const;
  bool any_owed() const;
  // Such as "waiting for rank 1 of 2 to join", of the ranks that have not joined or are owed.
  std::string WaitReason() const;
  const std::optional<End>& end() const;

  // The batches that it has been given, and how many of those it has used. The first may fall.
  void Count(int64_t given, int64_t used);
  // There will be no more than this many for each rank.
  void FinishAfter(int64_t batches);

 private:
  const std::shared_ptr<RankGroup> group_;
  const int64_t index_;
};

// The groups of one table or collector, by name. A group gives up its name once it has an end, so
// that its ranks can begin again while the slowest is still finishing.
class RankGroups {
 public:
  // `changed` is notified when a rank joins or a group gets its end. `on_owed` hears of each change
  // in the rows that ranks are owed. It outlives the ranks.
  explicit RankGroups(Signal& changed, std::function<void(int64_t)> on_owed = {})
      : changed_(changed), on_owed_(std::move(on_owed)) {}

  // `shape` is that of the rank's batches, if that is known.
  StatusOr<std::unique_ptr<Rank>> Join(const v1::Rank& rank, const Shape& shape = {});
  // Empty unless a group of that name is waiting for ranks to join.
  std::string WaitReason(const std::string& group) const;

 private:
  friend struct RankGroup;

  Signal& changed_;
  const std::function<void(int64_t)> on_owed_;
  std::map<std::string, std::shared_ptr<RankGroup>> open_;
};

Status CheckRank(const v1::Rank& rank);

}  // namespace forebay::server
