#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/batch.h"
#include "core/random.h"
#include "forebay/v1/status.pb.h"
#include "server/memory_budget.h"
#include "server/replay/rate_limiter.h"
#include "server/replay/storage.h"
#include "server/replay/wait_counter.h"
#include "server/scheduler.h"

namespace forebay::server {

// A collector, as the tables it writes to see it.
class Feeder {
 public:
  virtual ~Feeder() = default;
  virtual const std::string& name() const = 0;
  virtual bool finished() const = 0;
  // Whether it can hold frames back while a table is rate-limited.
  virtual bool can_wait() const = 0;
  // Why it has no worker left, if that is a failure.
  virtual Status Breakdown() const = 0;
  // A failure that the next sampler must hear of. Each is given once.
  virtual Status TakeErrorForSampler() = 0;
};

// A replay buffer: uniform sampling over the newest `capacity` frames. It never blocks. Callers
// ask what is admitted, and ask again when changed() is notified. Not thread-safe.
class Table {
 public:
  // `options` are resolved.
  Table(std::string name, v1::TableOptions options, Scheduler& scheduler, MemoryBudget& budget);
  ~Table();

  const std::string& name() const { return name_; }
  const v1::TableOptions& options() const { return options_; }
  const std::optional<RateLimit>& rate_limit() const { return limiter_.limit(); }
  int64_t size() const { return std::min(inserted_, options_.capacity()); }
  // Of a sampled row. Needs a schema.
  int64_t sample_row_bytes() const;
  bool has_schema() const { return static_cast<bool>(storage_); }
  Signal& changed() { return changed_; }
  WaitCounter& samplers() { return samplers_; }
  WaitCounter& writers() { return writers_; }

  Status CheckSchema(const Schema& schema) const;
  // Fixes the schema of the tables that have none, and reserves their memory. If one refuses it,
  // all stay as they were.
  static Status ReserveAll(const std::vector<std::shared_ptr<Table>>& tables,
                           const SchemaPtr& schema);

  bool AdmitsWrite() const { return limiter_.AdmitsWrite(size()); }
  // Stores host rows (see ToStoredRows), whole or not at all. Returns the first one's key.
  StatusOr<int64_t> Write(const Batch& rows);

  // How many samples of `batch_size` may be drawn now, up to `wanted`.
  int64_t AdmittedSamples(int64_t batch_size, int64_t wanted) const {
    return limiter_.AdmittedSamples(size(), batch_size, wanted);
  }
  // Draws admitted rows into a host batch. Two calls draw what one would for their sum.
  StatusOr<Batch> Sample(int64_t rows);
  void Refund(int64_t rows);

  // Name the limit that holds a waiting caller.
  Status SampleTimeout() const;
  Status WriteTimeout() const;

  Status SetRateLimit(std::optional<RateLimit> limit);

  void AddFeeder(Feeder& feeder) { feeders_.push_back(&feeder); }
  void RemoveFeeder(Feeder& feeder);
  const std::vector<Feeder*>& feeders() const { return feeders_; }
  // Also true when it has none.
  bool FeedersFinished() const;
  // An error if a feeder has broken down and no other is still going.
  Status FeederBreakdown() const;
  Status TakeFeederError();

  // From then on, closed() is the error for every caller.
  void Close();
  const Status& closed() const { return closed_; }

  void Describe(v1::TableStatus& status) const;
  // Puts the table's name before an error.
  Status Named(const Status& status) const;

 private:
  Status Reserve(const SchemaPtr& schema);
  Status Allocate(const SchemaPtr& schema);
  void Release();

  const std::string name_;
  const v1::TableOptions options_;
  const Device device_;
  MemoryBudget& budget_;
  std::unique_ptr<Storage> storage_;
  RateLimiter limiter_;
  Random random_;
  // A frame's key is its number in this count, and its slot is the key modulo the capacity.
  int64_t inserted_ = 0;
  int64_t sampled_ = 0;
  int64_t refunded_ = 0;

  std::vector<Feeder*> feeders_;

  Status closed_;
  Signal changed_;
  WaitCounter samplers_;
  WaitCounter writers_;
};

// The limit in resolved options.
std::optional<RateLimit> RateLimitOf(const v1::TableOptions& options);

}  // namespace forebay::server
