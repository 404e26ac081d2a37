#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/batch.h"
#include "core/util/random.h"
#include "forebay/v1/status.pb.h"
#include "server/config/option_changes.h"
#include "server/memory_budget.h"
#include "server/replay/collector_ids.h"
#include "server/replay/holds.h"
#include "server/replay/index/key_ranges.h"
#include "server/replay/rate_limiter.h"
#include "server/replay/sampling/draw.h"
#include "server/replay/wait_counter.h"
#include "server/replay/waiting_line.h"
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
  // The most envs that one of its workers has, whose steps are written whole.
  virtual int64_t LargestStep() const = 0;
  // Why it has no worker left, if that is a failure.
  virtual Status FatalError() const = 0;
  // A failure that the next sampler must hear of. Each is given once.
  virtual Status TakeErrorForSampler() = 0;
};

// A replay buffer, as its callers meet it: who may write or sample now, and why not. It never
// blocks. Callers ask what is admitted, and ask again when changed() is notified. Not thread-safe.
class Table {
 public:
  // `options` are resolved. Unless `key_floor` is 0, a table of this name may have been lost
  // in a crash, and had keys below it.
  Table(std::string name, v1::TableOptions options, Scheduler& scheduler, MemoryBudget& budget,
        IdAllocator& id_allocator, int64_t key_floor);

  const std::string& name() const { return name_; }
  const v1::TableOptions& options() const { return options_; }
  const Casts& casts() const { return casts_; }
  const std::optional<RateLimit>& rate_limit() const { return limiter_.limit(); }
  int64_t size() const { return contents_ == nullptr ? 0 : contents_->keys().size(); }
  // Null until it has a schema.
  Contents* contents() const { return contents_.get(); }
  // Frames written and drawn so far.
  int64_t inserted() const { return limiter_.inserted(); }
  int64_t sampled() const { return sampled_; }
  // With no remover it takes no write larger than its capacity, and none while it is full.
  bool has_remover() const { return options_.remover() != "none"; }
  Signal& changed() { return changed_; }
  WaitCounter& samplers() { return samplers_; }
  WaitCounter& writers() { return writers_; }
  WaitingLine& sampler_line() { return sampler_line_; }
  WaitingLine& writer_line() { return writer_line_; }
  Holds& holds() { return holds_; }
  Scheduler& scheduler() const { return scheduler_; }

  // The way in. Whoever writes does it first, to a host batch of any shape.
  StatusOr<Batch> CastIn(const Batch& batch) const;
  // The same for a caller's batch, which may be a sample of this table. Its errors name no table.
  StatusOr<Batch> CastInFromCaller(const Batch& batch) const {
    if (contents_ == nullptr) return casts_.Inward(batch);
    return casts_.Inward(batch, contents_->schema(),
                         [this](int64_t key) { return key_ranges_.Contains(key); });
  }
  // Refuses a write that waiting would not help.
  Status CheckWrite(const Incoming& incoming) const;
  // The part of that which needs no schema, and takes frames that lack their labels.
  Status CheckPriorityColumn(const Batch& frames) const;
  // Fixes the schema of the tables that have none, and reserves their memory. If one refuses it,
  // all stay as they were. `schema` is of a collector's frames, before the tables' casts, and
  // `origin` is its orig_device or the host.
  static Status ReserveAll(const std::vector<std::shared_ptr<Table>>& tables,
                           const SchemaPtr& schema, const std::string& origin);

  bool HasRoom() const { return has_remover() || size() < options_.capacity(); }
  // Nothing overrules this one: see Contents::holds_writes.
  bool HeldByCheckpoint() const { return contents_ != nullptr && contents_->holds_writes(); }
  bool AdmitsWrite() const;
  bool PredatesCrash(int64_t key) const { return key < key_floor_; }
  // Stores the frames whole or not at all, and returns the first one's key. It must have room.
  StatusOr<int64_t> Write(Incoming incoming);

  // Refuses keys that this table never had. Callers run it before UpdatePriorities and Delete.
  Status CheckKeys(std::span<const int64_t> keys) const { return Named(key_ranges_.Check(keys)); }
  // Each returns how many stored frames it met.
  StatusOr<int64_t> UpdatePriorities(std::span<const int64_t> keys,
                                     std::span<const double> priorities);
  int64_t Delete(std::span<const int64_t> keys);
  int64_t Clear();

  // For Sampler. A query that draws from an index of starts is admitted only while there is one.
  // Batches that streams have drawn ahead count against the rate limit only for `prefetching`.
  bool AdmitsSample(const Query& query, bool prefetching) const;
  StatusOr<std::vector<Sample>> Draw(const Query& query, std::span<const double> betas,
                                     const Reader& reader, ResponseBuffer* response_buffer);
  void AddWaiting(const Query& query);
  void RemoveWaiting(const Query& query) { std::erase(waiting_, &query); }
  // Whether a sampler waits for something that only writes can bring.
  bool StarvesASampler() const;
  void Refund(int64_t frames);
  // Frames that a stream has drawn ahead. Negative once they are used or dropped.
  void CountPrefetched(int64_t frames) { prefetched_ += frames; }

  // Name the limit that holds a waiting caller.
  Status SampleTimeout(const Query& query) const;
  Status WriteTimeout() const;

  Status SetRateLimit(std::optional<RateLimit> limit);
  // Takes the named options from `wanted`, all or none. False if it must wait for a checkpoint. A
  // new capacity replaces contents(), so whoever refers to those watches resizes().
  StatusOr<bool> Configure(const v1::TableOptions& wanted, const OptionNames& names);
  int64_t resizes() const { return resizes_; }

  void AddFeeder(Feeder& feeder) { feeders_.push_back(&feeder); }
  void RemoveFeeder(Feeder& feeder);
  const std::vector<Feeder*>& feeders() const { return feeders_; }
  CollectorIds& collector_ids() { return collector_ids_; }
  int64_t deleted_feeders() const { return deleted_feeders_; }
  // Also true when it has none.
  bool FeedersFinished() const;
  // An error if a feeder has broken down and no other is still going.
  Status FeederFatalError() const;
  Status TakeFeederError();

  // From then on, closed() is the error for every caller.
  void Close();
  const Status& closed() const { return closed_; }

  // Both leave the contents to ContentsSnapshot and ContentsRestorer. Restore is for a new table,
  // and reserves its memory on `device` if it has a schema.
  void Save(v1::SavedTable& saved) const;
  Status Restore(const v1::SavedTable& saved, Device device, const Restoring& restoring);

  void Describe(v1::TableStatus& status) const;
  // Puts the table's name before an error.
  Status Named(const Status& status) const;

 private:
  // Where it keeps its frames, or would after a write from `origin`.
  Device DeviceAfter(Device origin) const;
  Status ReserveForWorkers(const SchemaPtr& schema, const std::string& origin);
  Status Reserve(const SchemaPtr& schema, Device origin);
  Status CheckSchema(const Schema& schema) const;
  Status CheckRateLimit(const std::optional<RateLimit>& limit) const;
  Status CheckCapacity(int64_t capacity) const;
  // Replaces the contents with ones that fit the options.
  Status Resize();
  // Its size, or min_size if it can hold no more.
  int64_t SizeForMinimum() const;
  bool HasDataFor(const Query& query) const;
  std::string SampleWaitReason(const Query& query) const;
  void WarnOnce(bool& warned, std::string_view message) const;

  const std::string name_;
  v1::TableOptions options_;
  // Empty for "auto".
  const std::optional<Device> device_;
  const Casts casts_;
  MemoryBudget& budget_;
  IdAllocator& id_allocator_;
  int64_t key_floor_;
  KeyRanges key_ranges_;
  std::unique_ptr<Contents> contents_;
  RateLimiter limiter_;
  Random random_;
  int64_t resizes_ = 0;
  int64_t sampled_ = 0;
  int64_t refunded_ = 0;
  int64_t prefetched_ = 0;
  int64_t priority_updates_ = 0;
  int64_t stale_priority_updates_ = 0;
  bool warned_of_images_ = false;
  bool warned_of_priorities_ = false;

  std::vector<const Query*> waiting_;
  std::vector<Feeder*> feeders_;
  int64_t deleted_feeders_ = 0;
  CollectorIds collector_ids_;

  Status closed_;
  Signal changed_;
  WaitCounter samplers_;
  WaitCounter writers_;
  WaitingLine sampler_line_{changed_};
  WaitingLine writer_line_{changed_};
  Scheduler& scheduler_;
  Holds holds_{*this, scheduler_};
};

// Adds that to an error.
Status NothingWritten(const Status& status);

// The limit in resolved options.
std::optional<RateLimit> RateLimitOf(const v1::TableOptions& options);

}  // namespace forebay::server
