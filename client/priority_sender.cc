#include "client/priority_sender.h"

#include "client/calls.h"
#include "core/util/log.h"

namespace forebay {
namespace {

constexpr int kMaxUnsent = 1 << 20;

}  // namespace

PrioritySender::~PrioritySender() {
  if (!thread_.joinable()) return;
  {
    MutexLock lock(mutex_);
    give_up_ = Clock::now() + std::chrono::seconds(2);
    mutex_.Notify();
  }
  thread_.join();
  MutexLock lock(mutex_);
  if (!failure_.ok()) LogWarning(MessageOf(failure_));
}

Status PrioritySender::Send(std::span<const int64_t> keys, std::span<const double> priorities,
                            const Wait& wait) {
  FOREBAY_TRY(CheckNotForked());
  FOREBAY_TRY(wait.Until("the daemon to take earlier priorities", [this](Time until) {
    MutexLock lock(mutex_);
    while (unsent_.keys_size() >= kMaxUnsent && mutex_.Wait(until)) {
    }
    return unsent_.keys_size() < kMaxUnsent;
  }));
  MutexLock lock(mutex_);
  FOREBAY_TRY(std::exchange(failure_, OkStatus()));
  unsent_.mutable_keys()->Add(keys.begin(), keys.end());
  unsent_.mutable_priorities()->Add(priorities.begin(), priorities.end());
  given_ += std::ssize(keys);
  if (!thread_.joinable()) thread_ = std::thread([this] { Run(); });
  mutex_.Notify();
  return OkStatus();
}

Status PrioritySender::Flush(const Wait& wait) {
  FOREBAY_TRY(CheckNotForked());
  std::optional<int64_t> due;
  const Status flushed =
      wait.PlusAnswerTime().Until("it to take earlier priorities", [&](Time until) {
        MutexLock lock(mutex_);
        due = due.value_or(given_);
        while (answered_ < *due && mutex_.Wait(until)) {
        }
        return answered_ >= *due;
      });
  if (absl::IsDeadlineExceeded(flushed)) {
    return Error(StatusCode::kUnavailable, "the daemon is unavailable: {}", MessageOf(flushed));
  }
  FOREBAY_TRY(flushed);
  MutexLock lock(mutex_);
  return std::exchange(failure_, OkStatus());
}

bool PrioritySender::Abandoned() {
  MutexLock lock(mutex_);
  return Clock::now() >= give_up_;
}

void PrioritySender::Run() {
  for (v1::UpdatePrioritiesRequest request;; request.Clear()) {
    {
      MutexLock lock(mutex_);
      while (unsent_.keys().empty() && give_up_ == kNever) mutex_.Wait();
      if (unsent_.keys().empty()) return;
      request.Swap(&unsent_);
      mutex_.Notify();
    }
    request.set_table(table_);
    const Status status =
        Ask<v1::FrameCount>(*channel_, "UpdatePriorities", request, {.interrupted = [this] {
          return Abandoned();
        }}).status();
    MutexLock lock(mutex_);
    failure_.Update(Within("priorities that were sent without waiting were lost", status));
    answered_ += request.keys_size();
    mutex_.Notify();
  }
}

}  // namespace forebay
