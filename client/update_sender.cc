#include "client/update_sender.h"

#include "client/calls.h"
#include "client/receiver.h"
#include "core/data/batch_ops.h"
#include "core/data/columns.h"
#include "core/data/priorities.h"
#include "core/shared/polling.h"
#include "core/util/log.h"
#include "core/util/text.h"
#include "core/wire/codec.h"

namespace forebay {
namespace {

constexpr int kMaxUnsent = 1 << 20;
constexpr size_t kMaxUnsentParts = 64;

int64_t CountIn(const Batch& values) { return values.bytes(0) / SizeOf(values.schema()[0].dtype); }

int64_t CountIn(const v1::UpdateFramesRequest& request) {
  return static_cast<int64_t>(request.ByteSizeLong() / 16) + 1;
}

StatusOr<Batch> CopyOfColumn(const Batch& values, ForeignStream stream) {
  const bool on_gpu = values.device().is_cuda() && !values.Has(column::kKey);
  return on_gpu ? values.CopyOn(stream, {.pinned = true}) : values.CopyOnHost({});
}

Status AddOnArrival(const Batch& keys, const Batch& priorities, const Wait& wait,
                    v1::UpdatePrioritiesRequest& request) {
  FOREBAY_TRY(AwaitArrival(keys, wait));
  FOREBAY_TRY(AwaitArrival(priorities, wait));
  Column as = priorities.schema()[0];
  as.dtype = DType::kFloat64;
  FOREBAY_ASSIGN(const Batch cast, CastColumn(priorities, 0, as));
  FOREBAY_ASSIGN(const std::span<const double> values, cast.Values<double>(as.name));
  FOREBAY_TRY(CheckPriorityUpdate(values.size(), values));
  const auto* const numbers = reinterpret_cast<const int64_t*>(keys.data(0));
  request.mutable_keys()->Add(numbers, numbers + values.size());
  request.mutable_priorities()->Add(values.begin(), values.end());
  return OkStatus();
}

}  // namespace

UpdateSender::~UpdateSender() {
  if (!thread_.joinable()) return;
  AwaitColumns({}).IgnoreError();
  {
    MutexLock lock(mutex_);
    give_up_ = Clock::now() + std::chrono::seconds(2);
    mutex_.Notify();
  }
  thread_.join();
  MutexLock lock(mutex_);
  if (!failure_.ok()) LogWarning(MessageOf(failure_));
}

Status UpdateSender::AwaitRoom(const Wait& wait) {
  FOREBAY_TRY(CheckNotForked());
  const Status status = wait.Until("the daemon to take earlier updates", [this](Time until) {
    MutexLock lock(mutex_);
    while (unsent_count_ >= kMaxUnsent || unsent_.size() >= kMaxUnsentParts) {
      if (!mutex_.Wait(until)) return false;
    }
    return true;
  });
  return absl::IsDeadlineExceeded(status) && awaiting_gpu_ ? GpuTimeout() : status;
}

void UpdateSender::NoteGiven(int64_t count) {
  given_ += count;
  unsent_count_ += count;
  if (!thread_.joinable()) thread_ = std::thread([this] { Run(); });
  mutex_.Notify();
}

Status UpdateSender::Send(std::span<const int64_t> keys, std::span<const double> priorities,
                          const Wait& wait) {
  FOREBAY_TRY(AwaitRoom(wait));
  MutexLock lock(mutex_);
  FOREBAY_TRY(std::exchange(failure_, OkStatus()));
  if (unsent_.empty() || unsent_.back().keys || unsent_.back().frames) unsent_.emplace_back();
  unsent_.back().known.mutable_keys()->Add(keys.begin(), keys.end());
  unsent_.back().known.mutable_priorities()->Add(priorities.begin(), priorities.end());
  NoteGiven(std::ssize(keys));
  return OkStatus();
}

Status UpdateSender::Send(const Batch& keys, const Batch& priorities, ForeignStream stream,
                          const Wait& wait) {
  const Batch numbers = keys.Select(
      [&](const Column& c) { return keys.schema().size() == 1 || c.name == column::kKey; });
  if (numbers.schema().size() != 1 || numbers.schema()[0].dtype != DType::kInt64 ||
      priorities.schema().size() != 1) {
    return Invalid("the keys must be one column of int64, and the priorities one column");
  }
  if (CountIn(numbers) != CountIn(priorities)) {
    return Invalid("there are {} keys and {} priorities; nothing was updated", CountIn(numbers),
                   CountIn(priorities));
  }
  FOREBAY_TRY(AwaitRoom(wait));
  Part part;
  FOREBAY_ASSIGN(part.keys, CopyOfColumn(numbers, stream));
  FOREBAY_ASSIGN(part.priorities, CopyOfColumn(priorities, stream));
  MutexLock lock(mutex_);
  FOREBAY_TRY(std::exchange(failure_, OkStatus()));
  unsent_.push_back(std::move(part));
  NoteGiven(CountIn(numbers));
  return OkStatus();
}

Status UpdateSender::Send(v1::UpdateFramesRequest request, const Wait& wait) {
  FOREBAY_TRY(AwaitRoom(wait));
  MutexLock lock(mutex_);
  FOREBAY_TRY(std::exchange(failure_, OkStatus()));
  NoteGiven(CountIn(request));
  columns_due_ = given_;
  unsent_.push_back({.frames = std::move(request)});
  return OkStatus();
}

StatusOr<int64_t> UpdateSender::Apply(v1::UpdateFramesRequest& request, const Wait& wait) const {
  const StatusOr<v1::FrameCount> met =
      Ask<v1::FrameCount>(*channel_, "UpdateFrames", request, wait);
  // A call that failed may still have been carried out.
  if (!met.ok() || met->count() > 0)
    receiver_->RemovalsFrom(table_).NoteChanged(SpanOf(request.keys()));
  FOREBAY_TRY(met.status());
  return met->count();
}

Status UpdateSender::AwaitAnswers(int64_t due, const Wait& wait) {
  const Status answered =
      wait.PlusAnswerTime().Until("it to take earlier updates", [&](Time until) {
        MutexLock lock(mutex_);
        while (answered_ < due && mutex_.Wait(until)) {
        }
        return answered_ >= due;
      });
  if (!absl::IsDeadlineExceeded(answered)) return answered;
  if (awaiting_gpu_) return GpuTimeout();
  return Error(StatusCode::kUnavailable, "the daemon is unavailable: {}", MessageOf(answered));
}

Status UpdateSender::Flush(const Wait& wait) {
  FOREBAY_TRY(CheckNotForked());
  int64_t due = 0;
  {
    MutexLock lock(mutex_);
    due = given_;
  }
  FOREBAY_TRY(AwaitAnswers(due, wait));
  MutexLock lock(mutex_);
  return std::exchange(failure_, OkStatus());
}

Status UpdateSender::AwaitColumns(const Wait& wait) {
  int64_t due = 0;
  {
    MutexLock lock(mutex_);
    due = columns_due_;
  }
  Status answered = AwaitAnswers(due, wait);
  MutexLock lock(mutex_);
  if (absl::IsCancelled(answered)) columns_due_ = 0;
  return answered;
}

Status UpdateSender::DrainColumns(const Wait& wait) {
  FOREBAY_TRY(AwaitColumns(wait));
  MutexLock lock(mutex_);
  return columns_due_ > 0 ? std::exchange(failure_, OkStatus()) : OkStatus();
}

bool UpdateSender::Abandoned() {
  MutexLock lock(mutex_);
  return Clock::now() >= give_up_;
}

void UpdateSender::Run() {
  for (v1::UpdatePrioritiesRequest request;; SendKnown(request)) {
    std::deque<Part> parts;
    {
      MutexLock lock(mutex_);
      while (unsent_.empty() && give_up_ == kNever) mutex_.Wait();
      if (unsent_.empty()) return;
      parts.swap(unsent_);
      unsent_count_ = 0;
      mutex_.Notify();
    }
    for (; !parts.empty(); parts.pop_front()) {
      Part& part = parts.front();
      if (part.frames) {
        SendKnown(request);
        const int64_t count = CountIn(*part.frames);
        NoteAnswered(count,
                     Apply(*part.frames, {.interrupted = [this] { return Abandoned(); }}).status());
        continue;
      }
      if (!part.keys) {
        request.keys().empty() ? request.Swap(&part.known) : request.MergeFrom(part.known);
        continue;
      }
      // Earlier updates do not wait for the GPU with it.
      if (!part.priorities.Arrived().value_or(true)) SendKnown(request);
      awaiting_gpu_ = true;
      const Status added = AddOnArrival(*part.keys, part.priorities,
                                        {.interrupted = [this] { return Abandoned(); }}, request);
      awaiting_gpu_ = false;
      if (added.ok()) continue;
      SendKnown(request);
      NoteAnswered(CountIn(*part.keys), Within("table " + Quote(table_), added));
    }
  }
}

void UpdateSender::SendKnown(v1::UpdatePrioritiesRequest& request) {
  if (request.keys().empty()) return;
  request.set_table(table_);
  const StatusOr<v1::FrameCount> applied = Ask<v1::FrameCount>(
      *channel_, "UpdatePriorities", request, {.interrupted = [this] { return Abandoned(); }});
  NoteAnswered(request.keys_size(), applied.status());
  request.Clear();
}

void UpdateSender::NoteAnswered(int64_t count, const Status& status) {
  MutexLock lock(mutex_);
  failure_.Update(Within("updates that were sent without waiting were lost", status));
  answered_ += count;
  mutex_.Notify();
}

}  // namespace forebay
