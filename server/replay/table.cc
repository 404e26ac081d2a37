#include "server/replay/table.h"

#include <algorithm>

#include "core/data/columns.h"
#include "core/data/priorities.h"
#include "core/util/log.h"
#include "core/util/text.h"

namespace forebay::server {
namespace {

constexpr char kUnusedPriorities[] =
    "priorities were given, but neither its sampler nor its remover uses them";

// Under max_times_sampled, the frames that wait only for a confirmation to leave.
int64_t CountHeldFrames(const Contents& contents, int64_t max_times_sampled) {
  const Keys& keys = contents.keys();
  if (max_times_sampled == 1) return keys.size() - contents.draws_left();
  int64_t held = 0;
  for (Slot slot = 0; slot < keys.slots_used(); ++slot) {
    if (keys.KeyOf(slot) >= 0 && contents.draws_left_by_slot()[slot] == 0) ++held;
  }
  return held;
}

}  // namespace

Status NothingWritten(const Status& status) {
  return Error(status.code(), "{}; nothing was written", MessageOf(status));
}

std::optional<RateLimit> RateLimitOf(const v1::TableOptions& options) {
  if (!options.has_samples_per_insert()) return std::nullopt;
  return RateLimit{options.samples_per_insert(), options.tolerance()};
}

Table::Table(std::string name, v1::TableOptions options, Scheduler& scheduler, MemoryBudget& budget,
             IdAllocator& id_allocator, int64_t key_floor)
    : name_(std::move(name)),
      options_(std::move(options)),
      device_(options_.device() == kAutoDevice ? std::nullopt
                                               : std::optional(*Device::Parse(options_.device()))),
      casts_(options_.transforms()),
      budget_(budget),
      id_allocator_(id_allocator),
      key_floor_(key_floor),
      limiter_(options_.min_size(), RateLimitOf(options_)),
      random_(MixSeed(options_.has_seed() ? options_.seed() : FreshSeed(), {})),
      samplers_(scheduler),
      writers_(scheduler),
      scheduler_(scheduler) {
  if (key_floor > 0) key_ranges_.SkipLost(id_allocator.lost_keys());
}

Status Table::Named(const Status& status) const {
  return status.ok() ? status : Within("table " + Quote(name_), status);
}

void Table::WarnOnce(bool& warned, std::string_view message) const {
  if (!std::exchange(warned, true)) LogWarning(fmt::format("table {}: {}", Quote(name_), message));
}

StatusOr<Batch> Table::CastIn(const Batch& batch) const {
  StatusOr<Batch> cast = casts_.Inward(batch);
  return cast.ok() ? cast : Named(NothingWritten(cast.status()));
}

Device Table::DeviceAfter(Device origin) const {
  return contents_ != nullptr ? contents_->storage().device() : device_.value_or(origin);
}

Status Table::CheckSchema(const Schema& schema) const {
  const Status same =
      contents_ == nullptr ? OkStatus() : contents_->schema().Expect(schema, "the batch");
  return same.ok() ? same : Named(NothingWritten(same));
}

Status Table::CheckPriorityColumn(const Batch& frames) const {
  const Status checked = UsesPriorities(options_) ? PrioritiesIn(frames).status() : OkStatus();
  return checked.ok() ? checked : Named(NothingWritten(checked));
}

Status Table::CheckWrite(const Incoming& incoming) const {
  FOREBAY_TRY(CheckSchema(incoming.frames.schema()));
  if (!has_remover() && incoming.frames.rows() > options_.capacity()) {
    return Named(NothingWritten(
        Invalid("the write has {} frames, and with no remover a capacity of {} cannot take them",
                incoming.frames.rows(), options_.capacity())));
  }
  return incoming.priorities.empty() ? CheckPriorityColumn(incoming.frames) : OkStatus();
}

Status Table::ReserveAll(const std::vector<std::shared_ptr<Table>>& tables, const SchemaPtr& schema,
                         const std::string& origin) {
  std::vector<Table*> fresh;
  for (const auto& table : tables) {
    if (table->contents_ == nullptr) fresh.push_back(table.get());
    if (Status reserved = table->ReserveForWorkers(schema, origin); !reserved.ok()) {
      for (Table* undone : fresh) undone->contents_.reset();
      return reserved;
    }
  }
  return OkStatus();
}

// Workers' frames have no caller, so for them an orig_device names the daemon's hardware.
Status Table::ReserveForWorkers(const SchemaPtr& schema, const std::string& origin) {
  FOREBAY_ASSIGN(const SchemaPtr stored, casts_.Inward(schema));
  if (device_ || contents_ != nullptr) return Reserve(stored, Device());
  const StatusOr<Device> device =
      Device::Parse(InwardDevice(options_.transforms()).value_or(origin));
  FOREBAY_TRY(Named(Within("the orig_device of a DeviceCast", device.status())));
  return Reserve(stored, *device);
}

Status Table::Reserve(const SchemaPtr& schema, Device origin) {
  if (contents_ != nullptr) return CheckSchema(*schema);
  const Status met =
      casts_.CheckColumns(*schema, {column::kSampleMask, column::kProbability, column::kWeight,
                                    column::kSteps, column::kDiscount});
  StatusOr<std::unique_ptr<Contents>> made =
      met.ok()
          ? Contents::Create(options_, schema, DeviceAfter(origin), key_ranges_.next(), budget_)
          : met;
  if (!made.ok()) return Named(NothingWritten(made.status()));
  contents_ = *std::move(made);
  return OkStatus();
}

bool Table::AdmitsWrite() const {
  return HasRoom() && !HeldByCheckpoint() &&
         (limiter_.AdmitsWrite(SizeForMinimum()) || StarvesASampler());
}

StatusOr<int64_t> Table::Write(Incoming incoming) {
  FOREBAY_TRY(closed_);
  FOREBAY_TRY(CheckWrite(incoming));
  if (incoming.frames.rows() == 0) {
    if (contents_ != nullptr) contents_->CutMasked(incoming);
    return key_ranges_.next();
  }
  if (const Status keys = key_ranges_.Reserve(incoming.frames.rows(), id_allocator_); !keys.ok()) {
    return Named(NothingWritten(keys));
  }
  if (!UsesPriorities(options_)) {
    if (!incoming.priorities.empty()) WarnOnce(warned_of_priorities_, kUnusedPriorities);
  } else if (incoming.priorities.empty()) {
    FOREBAY_ASSIGN(incoming.priorities, PrioritiesIn(incoming.frames));
  }
  if (DeviceAfter(incoming.origin).is_cuda()) {
    // CUDA copies from pageable memory too, only more slowly. The next write tries to pin again.
    incoming.frames = incoming.frames.PinMemory().value_or(incoming.frames);
  }
  FOREBAY_TRY(Reserve(incoming.frames.shared_schema(), incoming.origin));
  for (const auto& ring : contents_->rings()) {
    if (const Status begun = ring->BeginWrite(incoming.frames); !begun.ok()) {
      return Named(NothingWritten(begun));
    }
  }
  const int64_t first_key = key_ranges_.next();
  key_ranges_.Spend(incoming.frames.rows());
  contents_->SkipToKey(first_key);
  closed_ = Named(Within("its device failed in a write", contents_->Write(incoming, random_)));
  changed_.Notify();
  FOREBAY_TRY(closed_);
  limiter_.CountInserted(incoming.frames.rows());
  if (contents_->full_of_images() && !warned_of_images_) {
    WarnOnce(warned_of_images_,
             fmt::format("frames are leaving early, at {} of {}, because their images are "
                         "overwritten: episodes are short, or stacks do not overlap. Raise "
                         "frame_capacity from {}",
                         size(), options_.capacity(), options_.frame_capacity()));
  }
  return first_key;
}

StatusOr<int64_t> Table::UpdatePriorities(std::span<const int64_t> keys,
                                          std::span<const double> priorities) {
  FOREBAY_TRY(Named(CheckPriorityUpdate(keys.size(), priorities)));
  if (!UsesPriorities(options_)) WarnOnce(warned_of_priorities_, kUnusedPriorities);
  const int64_t applied = contents_ == nullptr ? 0 : contents_->UpdatePriorities(keys, priorities);
  priority_updates_ += applied;
  stale_priority_updates_ += std::ssize(keys) - std::ranges::count(keys, kNoKey) - applied;
  return applied;
}

int64_t Table::Delete(std::span<const int64_t> keys) {
  changed_.Notify();
  if (!holds_.empty() && contents_->HasPendingDraws(keys)) holds_.ReturnAll();
  return contents_ == nullptr ? 0 : contents_->Delete(keys);
}

int64_t Table::Clear() {
  const int64_t held = size();
  holds_.ReturnAll();
  if (contents_ != nullptr) contents_->Clear();
  changed_.Notify();
  return held;
}

int64_t Table::SizeForMinimum() const {
  return size() > 0 && contents_->full_of_images() ? std::max(size(), options_.min_size()) : size();
}

bool Table::HasDataFor(const Query& query) const {
  if (SizeForMinimum() < options_.min_size()) return false;
  if (const std::optional<int64_t> length = query.starts()) {
    const SliceIndex* const starts = contents_->FindSliceIndex(*length);
    return starts != nullptr && !starts->empty();
  }
  return !options_.has_max_times_sampled() || contents_->draws_left() >= query.draws_needed();
}

bool Table::AdmitsSample(const Query& query, bool prefetching) const {
  if (!HasDataFor(query)) return false;
  // With no room, the writes that the rate limit would wait for cannot come.
  if (!rate_limit() || !HasRoom()) return true;
  const double unused = prefetching ? 0 : static_cast<double>(prefetched_);
  return limiter_.Balance() + unused >= -rate_limit()->tolerance;
}

StatusOr<std::vector<Sample>> Table::Draw(const Query& query, std::span<const double> betas,
                                          const Reader& reader, ResponseBuffer* response_buffer) {
  const bool consumes = options_.has_max_times_sampled();
  constexpr int64_t kLongReturn = 1000;
  const bool singly = consumes || query.episodes || query.n_step > kLongReturn;
  const int64_t batches = std::max<int64_t>(
      1, limiter_.AdmittedSamples(SizeForMinimum(), query.batch_size * query.length(),
                                  singly ? 1 : std::ssize(betas)));
  // Kept only on success, so that a failed call spends nothing.
  Random random = random_;
  StatusOr<std::vector<Sample>> samples = DrawSamples(query, betas.first(batches), consumes,
                                                      *contents_, reader, random, response_buffer);
  FOREBAY_TRY(Named(samples.status()));
  random_ = random;
  for (const Sample& sample : *samples) {
    sampled_ += sample.frames;
    limiter_.CountSampled(sample.frames);
  }
  if (limiter_.limit() || consumes) changed_.Notify();
  return samples;
}

void Table::AddWaiting(const Query& query) {
  waiting_.push_back(&query);
  // Writers that a limit holds, this table's or another's, must learn that it starves.
  changed_.Notify();
}

bool Table::StarvesASampler() const {
  return std::any_of(waiting_.begin(), waiting_.end(), [this](const Query* query) {
    return !AdmitsSample(*query, /*prefetching=*/true);
  });
}

void Table::Refund(int64_t frames) {
  refunded_ += frames;
  limiter_.CountSampled(-frames);
  changed_.Notify();
}

std::string Table::SampleWaitReason(const Query& query) const {
  if (SizeForMinimum() < options_.min_size()) {
    return fmt::format("waiting for min_size: it holds {} of {} frames", size(),
                       options_.min_size());
  }
  if (AdmitsSample(query, /*prefetching=*/false))
    return "waiting for its turn: another sampler has waited longer";
  if (HasDataFor(query)) {
    return fmt::format(
        "on samples_per_insert: sampling is {:.0f} frames ahead of writing, and the "
        "tolerance is {}",
        -limiter_.Balance(), rate_limit()->tolerance);
  }
  if (query.episodes) {
    return fmt::format(
        "waiting for a whole episode: none among its {} frames is stored from its "
        "first step to its last",
        size());
  }
  if (query.starts()) {
    return fmt::format(
        "waiting for a slice: no {} of its {} frames are consecutive steps of one "
        "episode from one writer; pad admits shorter runs",
        query.slice_len, size());
  }
  return fmt::format(
      "waiting for frames: max_times_sampled leaves {} draws, and the sample needs {}",
      contents_->draws_left(), query.draws_needed());
}

Status Table::SampleTimeout(const Query& query) const {
  const bool unfed = !feeders_.empty() && FeedersFinished();
  return Named(Error(StatusCode::kDeadlineExceeded, "timed out {}{}", SampleWaitReason(query),
                     unfed ? "; every collector that feeds it has finished" : ""));
}

Status Table::WriteTimeout() const {
  if (HeldByCheckpoint()) {
    return Named(NothingWritten(absl::DeadlineExceededError(
        "timed out waiting for a checkpoint to save the frames that writes would overwrite "
        "(checkpoint_buffer)")));
  }
  if (AdmitsWrite()) {
    return Named(NothingWritten(absl::DeadlineExceededError(
        "timed out waiting for its turn: another writer has waited longer")));
  }
  std::string limit =
      HasRoom() ? fmt::format(
                      "on samples_per_insert: sampling is {:.0f} frames behind writing, and "
                      "the tolerance is {}",
                      limiter_.Balance(), rate_limit()->tolerance)
                : fmt::format("waiting for room: it holds {} of {} frames, and has no remover",
                              size(), options_.capacity());
  const int64_t held =
      HasRoom() || holds_.empty() ? 0 : CountHeldFrames(*contents_, options_.max_times_sampled());
  if (held > 0) {
    limit += fmt::format(
        "; {} of them are held for samples that no trainer has taken yet, so lower prefetch or "
        "raise capacity",
        held);
  }
  return Named(NothingWritten(Error(StatusCode::kDeadlineExceeded, "timed out {}", limit)));
}

Status Table::CheckRateLimit(const std::optional<RateLimit>& limit) const {
  for (const Feeder* feeder : feeders_) {
    if (limit && !feeder->can_wait()) {
      return Named(Error(StatusCode::kFailedPrecondition,
                         "it cannot have a rate limit while the sync collector {} feeds it",
                         Quote(feeder->name())));
    }
  }
  return OkStatus();
}

Status Table::SetRateLimit(std::optional<RateLimit> limit) {
  FOREBAY_TRY(CheckRateLimit(limit));
  limiter_.SetLimit(limit, options_.min_size());
  changed_.Notify();
  return OkStatus();
}

void Table::RemoveFeeder(Feeder& feeder) {
  std::erase(feeders_, &feeder);
  ++deleted_feeders_;
  changed_.Notify();
}

bool Table::FeedersFinished() const {
  return std::all_of(feeders_.begin(), feeders_.end(), [](Feeder* f) { return f->finished(); });
}

Status Table::FeederFatalError() const {
  Status first;
  for (const Feeder* feeder : feeders_) {
    if (feeder->finished()) continue;
    const Status fatal_error = feeder->FatalError();
    if (fatal_error.ok()) return OkStatus();
    first.Update(fatal_error);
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
  status.set_device(contents_ == nullptr ? options_.device()
                                         : contents_->storage().device().Name());
  status.set_size(size());
  status.set_inserted(limiter_.inserted());
  status.set_priority_updates(priority_updates_);
  status.set_stale_priority_updates(stale_priority_updates_);
  status.set_deleted_collectors(deleted_feeders_);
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
  if (contents_ != nullptr) contents_->Describe(status);
}

}  // namespace forebay::server
