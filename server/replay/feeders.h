#pragma once

#include <string>
#include <vector>

#include "core/util/status.h"
#include "server/replay/collector_ids.h"
#include "server/runtime/scheduler.h"

namespace forebay::server {

// A collector, as the tables it writes to see it.
class Feeder {
 public:
  virtual ~Feeder() = default;
  virtual const std::string& name() const = 0;
  virtual bool finished() const = 0;
  // Whether it can hold frames back while a table is rate-limited.
  virtual bool can_wait() const = 0;
  // The most envs that one of its workers has, whose steps are written whole.
  virtual int64_t LargestStep() const = 0;
  // Why it has no worker left, if that is a failure.
  virtual Status FatalError() const = 0;
  // A failure that the next sampler must hear of. Each is given once.
  virtual Status TakeErrorForSampler() = 0;
};

// The collectors that feed one table, and share its domain. Its errors name no table.
class Feeders {
 public:
  // `changed` is the table's signal.
  explicit Feeders(Signal& changed) : changed_(changed) {}

  void Add(Feeder& feeder) { feeders_.push_back(&feeder); }
  void Remove(Feeder& feeder);

  bool empty() const { return feeders_.empty(); }
  // How many have been removed.
  int64_t deleted() const { return deleted_; }
  void set_deleted(int64_t count) { deleted_ = count; }
  CollectorIds& ids() { return ids_; }
  const CollectorIds& ids() const { return ids_; }

  // Also true when there is none.
  bool Finished() const;
  // An error if one has broken down and no other is still going.
  Status FatalError() const;
  Status TakeErrorForSampler();

  // Each refuses a change to the table that a feeder could not work with.
  Status CheckDeletion() const;
  Status CheckRateLimit() const;
  Status CheckCapacityWithoutRemover(int64_t capacity) const;

 private:
  Signal& changed_;
  std::vector<Feeder*> feeders_;
  int64_t deleted_ = 0;
  CollectorIds ids_;
};

}  // namespace forebay::server
