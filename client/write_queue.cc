#include "client/write_queue.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "core/shared/polling.h"
#include "core/util/log.h"
#include "core/util/random.h"

namespace forebay {
namespace {

constexpr int64_t kMaxQueuedBytes = 64 << 20;
constexpr int64_t kBytesOfOneMessage = 1 << 20;
constexpr auto kPatienceAtTheEnd = std::chrono::seconds(10);

// With its names and shapes, which are most of a single step.
int64_t QueuedBytes(const OutgoingWrite& write) { return write.bytes + 2048; }

}  // namespace

Status WriteQueue::AwaitUnderLock(const Wait& wait, std::string_view what,
                                  const std::function<bool()>& done) {
  const Status status = wait.Until(what, [&](Time until) {
    MutexLock lock(mutex_);
    while (!done()) {
      if (!mutex_.Wait(until)) return false;
    }
    return true;
  });
  return absl::IsDeadlineExceeded(status) && awaiting_gpu_ ? GpuTimeout() : status;
}

WriteQueue::~WriteQueue() {
  if (!thread_.joinable()) return;
  AwaitEnd({}).IgnoreError();
  {
    MutexLock lock(mutex_);
    stopping_ = true;
    mutex_.Notify();
  }
  thread_.join();
  if (!reported_) LogWarning(MessageOf(failure_));
}

Status WriteQueue::TakeFailure() {
  const bool lost_a_write = untold_threads_.erase(ThreadNumber()) > 0;
  return std::exchange(reported_, true) && !lost_a_write ? OkStatus() : failure_;
}

Status WriteQueue::Await(const Wait& wait, std::string_view what,
                         const std::function<bool()>& done) {
  FOREBAY_TRY(CheckNotForked());
  Status failure;
  const auto failed_or_done = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    failure = TakeFailure();
    return !failure.ok() || done();
  };
  FOREBAY_TRY(AwaitUnderLock(wait, what, failed_or_done));
  return failure;
}

Status WriteQueue::Push(OutgoingWrite write, const Wait& wait) {
  const Status pushed =
      Await(wait, "the table to take earlier writes", [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
        if (failing_ || (bytes_ > 0 && bytes_ + QueuedBytes(write) > kMaxQueuedBytes)) return false;
        bytes_ += QueuedBytes(write);
        ++pushed_;
        drain_interrupted_ = false;
        history_->TakeGap(write.request);
        unsent_.push_back(std::move(write));
        if (!thread_.joinable()) thread_ = std::thread([this] { Run(); });
        mutex_.Notify();
        return true;
      });
  if (pushed.ok()) return pushed;
  return Error(pushed.code(), "{}; this write was not taken", MessageOf(pushed));
}

int64_t WriteQueue::Pushed() {
  MutexLock lock(mutex_);
  return pushed_;
}

Status WriteQueue::Settle(const Wait& wait) {
  FOREBAY_TRY(CheckNotForked());
  return Await(wait.PlusAnswerTime(), "the daemon to take earlier writes",
               [this, due = Pushed()]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
                 return answered_ >= due || held_since_ != kNever;
               });
}

Status WriteQueue::SettleQuietly(const Wait& wait) {
  return AwaitUnderLock(wait.PlusAnswerTime(), "the daemon to take earlier writes",
                        [this, due = Pushed()]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
                          return answered_ >= due || held_since_ != kNever;
                        });
}

Status WriteQueue::AwaitAnswers(const Wait& wait) {
  return AwaitUnderLock(wait.PlusAnswerTime(), "the daemon to answer earlier writes",
                        [this, due = Pushed()]()
                            ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return answered_ >= due; });
}

Status WriteQueue::Flush(const Wait& wait) {
  FOREBAY_TRY(CheckNotForked());
  const Time deadline = DeadlineAfter(Clock::now(), wait.timeout);
  const int64_t due = Pushed();
  FOREBAY_TRY(Settle(wait));
  return Await(wait.Within(deadline),
               "the table to take the earlier writes that it is holding back",
               [this, due]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return answered_ >= due; });
}

Status WriteQueue::Drain(const Wait& wait) {
  FOREBAY_TRY(CheckNotForked());
  CountDrainer(1);
  Status flushed = Flush(wait);
  // An old failure is reported at once, while other threads' later writes may still be queued.
  if (!flushed.ok() && !absl::IsCancelled(flushed) && !absl::IsDeadlineExceeded(flushed)) {
    Status again = Flush(wait);
    if (absl::IsCancelled(again)) std::swap(flushed, again);
    if (!again.ok()) LogWarning(MessageOf(again));
  }
  CountDrainer(-1, flushed);
  return flushed;
}

Status WriteQueue::AwaitEnd(const Wait& wait) {
  FOREBAY_TRY(CheckNotForked());
  CountDrainer(1);
  Status ended = AwaitUnderLock(wait, "the table to take earlier writes",
                                [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
                                  return answered_ >= pushed_ || drain_interrupted_;
                                });
  CountDrainer(-1, ended);
  return ended;
}

void WriteQueue::CountDrainer(int change, const Status& outcome) {
  MutexLock lock(mutex_);
  draining_ += change;
  if (absl::IsCancelled(outcome)) drain_interrupted_ = true;
}

std::vector<OutgoingWrite> WriteQueue::TakeMessage() {
  MutexLock lock(mutex_);
  while (unsent_.empty() && !stopping_) mutex_.Wait();
  std::vector<OutgoingWrite> writes;
  for (int64_t bytes = 0; !unsent_.empty(); unsent_.pop_front()) {
    bytes += QueuedBytes(unsent_.front());
    if (!writes.empty() && bytes > kBytesOfOneMessage) break;
    writes.push_back(std::move(unsent_.front()));
  }
  return writes;
}

void WriteQueue::Run() {
  v1::RequestId id;
  id.set_sender(UniqueToken());
  Time draining_since = kNever;
  const Wait until_given_up = {.interrupted = [&] {
    MutexLock lock(mutex_);
    draining_since = draining_ > 0 ? std::min(draining_since, Clock::now()) : kNever;
    return stopping_ || Clock::now() - kPatienceAtTheEnd > std::max(held_since_, draining_since);
  }};
  const std::function<void(bool)> on_held_back = [this](bool held) {
    MutexLock lock(mutex_);
    held_since_ = held ? Clock::now() : kNever;
    if (held) mutex_.Notify();
  };
  for (std::vector<OutgoingWrite> writes; !(writes = TakeMessage()).empty();) {
    std::set<uint64_t> threads;
    for (OutgoingWrite& write : writes) {
      id.set_number(id.number() + 1);
      *write.request.mutable_id() = id;
      history_->Describe(write.request, write.thread);
      // The history does not have the message's earlier writes yet.
      if (write.request.first_write() && !threads.insert(write.thread).second)
        write.request.clear_first_write();
    }
    std::vector<v1::ExtendResponse> stored;
    Status status;
    for (OutgoingWrite& write : writes) {
      awaiting_gpu_ = write.gpu_frames || write.mask || write.priorities;
      status.Update(write.FinishCopies(until_given_up));
    }
    awaiting_gpu_ = false;
    if (status.ok())
      status = SendWrites(*channel_, *receiver_, writes, until_given_up, on_held_back, stored);
    for (size_t i = 0; i < std::min(stored.size(), writes.size()); ++i)
      history_->Record(writes[i].request, stored[i], writes[i].thread);
    PassGapsOn(writes, stored);
    OnAnswered(
        writes, stored.size(),
        absl::IsCancelled(status)
            ? Error(StatusCode::kDataLoss,
                    "their handle was closed, and the table was still holding them back {} s later "
                    "or the wait for them was interrupted",
                    kPatienceAtTheEnd.count())
            : status,
        until_given_up);
  }
}

void WriteQueue::PassGapsOn(std::span<const OutgoingWrite> writes,
                            std::span<const v1::ExtendResponse> stored) {
  std::multimap<std::string, const v1::ExtendRequest*> open;
  for (size_t i = 0; i < std::min(stored.size(), writes.size()); ++i) {
    const v1::ExtendRequest& request = writes[i].request;
    if (request.after_gap()) open.emplace(request.writer(), &request);
    if (stored[i].count() > 0) open.erase(request.writer());
  }
  if (open.empty()) return;
  MutexLock lock(mutex_);
  for (const auto& [writer, request] : open) {
    const auto next = std::ranges::find(
        unsent_, writer, [](const OutgoingWrite& write) { return write.request.writer(); });
    if (next == unsent_.end()) {
      history_->ReturnGap(*request);
    } else {
      next->request.set_after_gap(true);
      next->request.mutable_lost_ids()->MergeFrom(request->lost_ids());
    }
  }
}

void WriteQueue::OnAnswered(std::span<const OutgoingWrite> writes, size_t stored,
                            const Status& status, const Wait& wait) {
  if (status.ok()) {
    MutexLock lock(mutex_);
    mutex_.Notify();
    for (const OutgoingWrite& write : writes) bytes_ -= QueuedBytes(write);
    answered_ += std::ssize(writes);
    return;
  }
  std::deque<OutgoingWrite> dropped;
  {
    MutexLock lock(mutex_);
    failing_ = true;
    dropped.swap(unsent_);
  }
  // Outside the lock, since ids on a GPU must be waited for.
  std::set<uint64_t> threads;
  const auto note_lost = [&](const OutgoingWrite& write) {
    threads.insert(write.thread);
    history_->ReturnGap(write.request);
    history_->NoteLost(write.request.writer(), write.frames);
    awaiting_gpu_ = write.gpu_frames.has_value();
    if (write.gpu_frames) history_->NoteLost(write.request.writer(), *write.gpu_frames, wait);
  };
  std::ranges::for_each(writes.subspan(std::min(stored, writes.size())), note_lost);
  std::ranges::for_each(dropped, note_lost);
  awaiting_gpu_ = false;
  MutexLock lock(mutex_);
  failing_ = false;
  const int64_t lost = pushed_ - answered_ - static_cast<int64_t>(stored);
  // A lost connection leaves open whether the daemon got those that were on their way.
  failure_ = Error(status.code(), "the last {} of the writes that were sent without waiting {}: {}",
                   lost, absl::IsUnavailable(status) ? "may not be stored" : "were not stored",
                   MessageOf(status));
  reported_ = false;
  untold_threads_.insert(threads.begin(), threads.end());
  bytes_ = 0;
  answered_ = pushed_;
  mutex_.Notify();
}

}  // namespace forebay
