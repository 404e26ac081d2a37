#include "server/replay/table.h"

#include <algorithm>

#include "core/codec.h"
#include "core/columns.h"
#include "core/text.h"

namespace forebay::server {
namespace {

Status NothingWritten(const Status& status) {
  return Error(status.code(), "{}; nothing was written", MessageOf(status));
}

}  // namespace

std::optional<RateLimit> RateLimitOf(const v1::TableOptions& options) {
  if (!options.has_samples_per_insert()) return std::nullopt;
  return RateLimit{options.samples_per_insert(), options.tolerance()};
}

Table::Table(std::string name, v1::TableOptions options, Scheduler& scheduler, MemoryBudget& budget)
    : name_(std::move(name)),
      options_(std::move(options)),
      device_(*Device::Parse(options_.device())),
      budget_(budget),
      limiter_(options_.min_size(), RateLimitOf(options_)),
      random_(MixSeed(options_.has_seed() ? options_.seed() : FreshSeed(), {})),
      samplers_(scheduler),
      writers_(scheduler) {}

Table::~Table() { Release(); }

void Table::Release() {
  if (storage_ != nullptr && !device_.is_cuda()) budget_.Return(storage_->bytes());
  storage_.reset();
}

int64_t Table::sample_row_bytes() const {
  return storage_->schema().row_bytes() + column::Fixed(column::kKey)->bytes();
}

Status Table::Named(const Status& status) const {
  return status.ok() ? status : Within("table " + Quote(name_), status);
}

Status Table::CheckSchema(const Schema& schema) const {
  const Status same =
      storage_ == nullptr ? OkStatus() : storage_->schema().Expect(schema, "the batch");
  return same.ok() ? same : Named(NothingWritten(same));
}

Status Table::ReserveAll(const std::vector<std::shared_ptr<Table>>& tables,
                         const SchemaPtr& schema) {
  std::vector<Table*> fresh;
  for (const auto& table : tables) {
    if (table->storage_ == nullptr) fresh.push_back(table.get());
    if (Status reserved = table->Reserve(schema); !reserved.ok()) {
      for (Table* undone : fresh) undone->Release();
      return reserved;
    }
  }
  return OkStatus();
}

Status Table::Reserve(const SchemaPtr& schema) {
  if (storage_ != nullptr) return CheckSchema(*schema);
  const Status allocated = Allocate(schema);
  return allocated.ok() ? allocated : Named(NothingWritten(allocated));
}

Status Table::Allocate(const SchemaPtr& schema) {
  const int64_t host_row_bytes = device_.is_cuda() ? 0 : schema->row_bytes();
  FOREBAY_TRY(budget_.Take(options_.capacity(), host_row_bytes));
  StatusOr<std::unique_ptr<Storage>> storage =
      Storage::Create(schema, options_.capacity(), device_);
  if (!storage.ok()) budget_.Return(options_.capacity() * host_row_bytes);
  FOREBAY_ASSIGN(storage_, std::move(storage));
  return OkStatus();
}

StatusOr<int64_t> Table::Write(const Batch& rows) {
  const int64_t first_key = inserted_;
  if (rows.rows() == 0) {
    FOREBAY_TRY(CheckSchema(rows.schema()));
    return first_key;
  }
  FOREBAY_TRY(Reserve(rows.shared_schema()));
  const int64_t kept = std::min(rows.rows(), options_.capacity());
  const int64_t evicted_at_once = rows.rows() - kept;
  FOREBAY_TRY(Named(storage_->Write(rows.Rows(evicted_at_once, kept),
                                    (first_key + evicted_at_once) % options_.capacity())));
  inserted_ += rows.rows();
  limiter_.CountInserted(rows.rows());
  changed_.Notify();
  return first_key;
}

StatusOr<Batch> Table::Sample(int64_t rows) {
  static const SchemaPtr kKeySchema = column::FixedSchema({column::kKey});
  FOREBAY_ASSIGN(const Batch keys, Batch::Allocate(kKeySchema, {rows}));
  auto* const key = keys.data<int64_t>(column::kKey);
  const int64_t held = size();
  const int64_t oldest_key = inserted_ - held;
  const int64_t oldest_slot = oldest_key % options_.capacity();
  // Kept only on success, so that a failed call spends nothing.
  Random random = random_;
  FOREBAY_ASSIGN(const Buffer plan_memory, AllocateBuffer(rows * sizeof(int64_t), {}));
  const std::span plan(reinterpret_cast<int64_t*>(plan_memory.get()), rows);
  for (int64_t i = 0; i < rows; ++i) {
    const int64_t age = random.Below(held);
    const int64_t slot = oldest_slot + age;
    key[i] = oldest_key + age;
    plan[i] = slot < options_.capacity() ? slot : slot - options_.capacity();
  }
  const StatusOr<Batch> sample = storage_->Read(plan);
  FOREBAY_TRY(Named(sample.status()));
  random_ = random;
  sampled_ += rows;
  limiter_.CountSampled(rows);
  if (limiter_.limit()) changed_.Notify();
  return sample->With(keys);
}

void Table::Refund(int64_t rows) {
  refunded_ += rows;
  limiter_.CountSampled(-rows);
  changed_.Notify();
}

Status Table::SampleTimeout() const {
  const std::string limit = size() < options_.min_size()
                                ? fmt::format("waiting for min_size: it holds {} of {} frames",
                                              size(), options_.min_size())
                                : fmt::format(
                                      "on samples_per_insert: sampling is {:.0f} frames ahead of "
                                      "writing, and the tolerance is {}",
                                      -limiter_.Balance(), rate_limit()->tolerance);
  const bool unfed = !feeders_.empty() && FeedersFinished();
  return Named(Error(StatusCode::kDeadlineExceeded, "timed out {}{}", limit,
                     unfed ? "; every collector that feeds it has finished" : ""));
}

Status Table::WriteTimeout() const {
  return Named(NothingWritten(Error(StatusCode::kDeadlineExceeded,
                                    "timed out on samples_per_insert: sampling is {:.0f} frames "
                                    "behind writing, and the tolerance is {}",
                                    limiter_.Balance(), rate_limit()->tolerance)));
}

Status Table::SetRateLimit(std::optional<RateLimit> limit) {
  for (const Feeder* feeder : feeders_) {
    if (limit && !feeder->can_wait()) {
      return Named(Error(StatusCode::kFailedPrecondition,
                         "it cannot have a rate limit while the sync collector {} feeds it",
                         Quote(feeder->name())));
    }
  }
  limiter_.SetLimit(limit);
  changed_.Notify();
  return OkStatus();
}

void Table::RemoveFeeder(Feeder& feeder) {
  std::erase(feeders_, &feeder);
  changed_.Notify();
}

bool Table::FeedersFinished() const {
  return std::all_of(feeders_.begin(), feeders_.end(), [](Feeder* f) { return f->finished(); });
}

Status Table::FeederBreakdown() const {
  Status first;
  for (const Feeder* feeder : feeders_) {
    if (feeder->finished()) continue;
    const Status breakdown = feeder->Breakdown();
    if (breakdown.ok()) return OkStatus();
    first.Update(breakdown);
  }
  return first;
}

Status Table::TakeFeederError() {
  for (Feeder* feeder : feeders_) FOREBAY_TRY(feeder->TakeErrorForSampler());
  return OkStatus();
}

void Table::Close() {
  closed_ = Named(absl::NotFoundError("it was deleted"));
  changed_.Notify();
}

void Table::Describe(v1::TableStatus& status) const {
  status.set_name(name_);
  *status.mutable_options() = options_;
  status.set_size(size());
  status.set_inserted(inserted_);
  status.set_sampled(sampled_);
  status.set_refunded(refunded_);
  if (rate_limit()) {
    status.set_samples_per_insert(rate_limit()->samples_per_insert);
    status.set_tolerance(rate_limit()->tolerance);
  }
  status.set_waiting_samplers(samplers_.waiting());
  status.set_waiting_writers(writers_.waiting());
  status.set_samplers_blocked_seconds(samplers_.seconds());
  status.set_writers_blocked_seconds(writers_.seconds());
  if (storage_ != nullptr) {
    status.set_bytes(storage_->bytes());
    EncodeSchema(storage_->schema(), *status.mutable_columns());
  }
}

}  // namespace forebay::server
