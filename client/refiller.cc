#include "client/refiller.h"

#include <algorithm>

#include "core/device/cuda.h"
#include "core/shared/polling.h"

namespace forebay {

Status Refiller::Prepare(const Batch& out, ForeignStream stream, const Wait& wait) {
  if (!out.device().is_cuda()) return OkStatus();
  FOREBAY_TRY(cuda::BorrowStream({out.device().index(), stream}).status());
  const int64_t most = std::clamp<int64_t>((64 << 20) / std::max<int64_t>(out.bytes(), 1), 2, 8);
  Batch due;
  {
    MutexLock lock(mutex_);
    for (; !copies_.empty(); copies_.pop_front()) {
      FOREBAY_ASSIGN(const bool done, copies_.front().Arrived());
      if (!done) break;
    }
    if (std::ssize(copies_) >= most) due = copies_[copies_.size() - most];
  }
  return AwaitArrival(due, wait);
}

StatusOr<std::optional<Batch>> Refiller::Refill(const Batch& out, ForeignStream stream,
                                                const Wait& wait, Draw draw) {
  const Time deadline = DeadlineAfter(Clock::now(), wait.timeout);
  FOREBAY_TRY(Prepare(out, stream, wait));
  FOREBAY_ASSIGN(const std::optional<Batch> sample, draw(wait.Within(deadline)));
  if (!sample) return sample;
  FOREBAY_ASSIGN(Batch copy, sample->CopyInto(out, stream));
  if (out.device().is_cuda()) {
    MutexLock lock(mutex_);
    copies_.push_back(std::move(copy));
  }
  return std::optional(out);
}

}  // namespace forebay
