#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "core/batch.h"
#include "server/ranks.h"

namespace forebay::server {

// The readers of a collector that are ranks, and the batch that each group is sharing. A group's
// next batch is fetched only once all of its ranks have asked, since asking begins a sync round,
// and any of them may be about to publish. Not thread-safe.
class RankReaders {
 public:
  // What a reader gets: a share, or the end, or else it must wait.
  struct Share {
    std::optional<Batch> batch;
    bool finished = false;
  };
  // Gets the collector's next whole batch.
  using Fetch = std::function<StatusOr<Share>()>;

  // `label` names the collector in errors. `changed` outlives this.
  RankReaders(std::string label, Signal& changed)
      : label_(std::move(label)), changed_(changed), groups_(changed) {}

  Status Join(const std::string& reader, const v1::Rank& rank);
  void Leave(const std::string& reader) { readers_.erase(reader); }

  // As Collector::Next.
  StatusOr<Share> Next(const std::string& reader, int64_t received, const Fetch& fetch);
  // Empty unless the reader waits for other ranks.
  std::string WaitReason(const std::string& reader) const;

 private:
  struct Shared {
    int64_t fetched = 0;
    // The last of those, until all ranks have asked for the next.
    std::optional<Batch> batch;
  };
  struct Member {
    std::unique_ptr<Rank> rank;
    std::shared_ptr<Shared> shared;
  };

  const std::string label_;
  Signal& changed_;
  RankGroups groups_;
  std::map<std::string, Member> readers_;
};

}  // namespace forebay::server
