#include "core/shared/polling.h"

#include <thread>

namespace forebay {

Status Poll(absl::FunctionRef<StatusOr<bool>()> done, absl::FunctionRef<Status()> check) {
  using std::chrono::microseconds;
  constexpr auto kCheckPeriod = std::chrono::milliseconds(100);
  const Time began = Clock::now();
  for (Time next_check = began + kCheckPeriod;;) {
    if (const StatusOr<bool> answer = done(); answer.value_or(true)) return answer.status();
    const Time now = Clock::now();
    // A sleep is longer than most gathers and copies.
    now < began + microseconds(200)
        ? std::this_thread::yield()
        : std::this_thread::sleep_for(std::min<Duration>((now - began) / 8, microseconds(10'000)));
    if (now < next_check) continue;
    next_check = now + kCheckPeriod;
    FOREBAY_TRY(check());
  }
}

Status GpuTimeout() {
  return absl::DeadlineExceededError("timed out waiting for the GPU's earlier work");
}

Status AwaitArrival(const Batch& batch, const Wait& wait) {
  const Time deadline = DeadlineAfter(Clock::now(), wait.timeout);
  return Poll(
      [&]() -> StatusOr<bool> {
        StatusOr<bool> arrived = batch.Arrived();
        if (arrived.value_or(true) || Clock::now() < deadline) return arrived;
        return GpuTimeout();
      },
      [&] {
        return wait.interrupted && wait.interrupted() ? absl::CancelledError("interrupted")
                                                      : OkStatus();
      });
}

Status AwaitIdle(Stream& stream) {
  const StatusOr<std::unique_ptr<Event>> end = stream.Record();
  if (!end.ok()) return stream.Synchronize();
  return Poll([&] { return (*end)->Done(); }, [] { return OkStatus(); });
}

}  // namespace forebay
