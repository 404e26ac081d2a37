#pragma once

#include <thread>

#include "core/net/channel.h"

namespace forebay {

// Paces the attempts of one call or stream whose connection is lost. Not thread-safe.
class Outage {
 public:
  explicit Outage(Channel& channel) : Outage(channel, channel.reconnect_timeout()) {}
  // It gives up once the daemon has been out of reach for `patience` seconds on end.
  Outage(Channel& channel, double patience) : channel_(channel), patience_(FromSeconds(patience)) {}

  // After an attempt that ended with `failure`. Returns OK when the next is due, and otherwise the
  // error for the caller. Only wait.interrupted counts, beside `deadline`.
  Status Outlast(const Status& failure, const Wait& wait, Time deadline = kNever) {
    if (!absl::IsUnavailable(failure) || patience_ == Duration::zero()) return failure;
    // An attempt that held for a while ended the last outage.
    if (!give_up_ || Clock::now() - resumed_ > std::chrono::seconds(1)) {
      give_up_ = Clock::now() + patience_;
      pause_ = Duration::zero();
    }
    deadline = std::min(deadline, *give_up_);
    // A daemon that is stopping, or a proxy, can take connections and refuse every call.
    std::this_thread::sleep_until(std::min(deadline, Clock::now() + pause_));
    pause_ = std::min<Duration>(2 * pause_ + std::chrono::milliseconds(5),
                                std::chrono::milliseconds(200));
    do {
      if (wait.interrupted && wait.interrupted()) return absl::CancelledError("interrupted");
      if (Clock::now() >= deadline) {
        Status cause = channel_.TlsFailure();
        cause.Update(failure);
        if (deadline < *give_up_) return cause;
        return Error(failure.code(), "{}; it has not come back within {} s (reconnect_timeout)",
                     MessageOf(cause), ToSeconds(patience_));
      }
    } while (!channel_.AwaitConnected(wait.NextCheck(deadline)));
    resumed_ = Clock::now();
    return OkStatus();
  }

 private:
  Channel& channel_;
  const Duration patience_;
  std::optional<Time> give_up_;
  Time resumed_;
  Duration pause_ = {};
};

// Makes `attempt`, which takes what is left of the wait and returns a StatusOr, again for as long
// as it fails for want of a connection. It must be safe to repeat.
template <typename Attempt>
auto Persist(Channel& channel, Wait wait, Attempt attempt) -> decltype(attempt(wait)) {
  const Time deadline = DeadlineAfter(Clock::now(), wait.timeout);
  for (Outage outage(channel);;) {
    auto result = attempt(wait);
    if (result.ok()) return result;
    FOREBAY_TRY(outage.Outlast(result.status(), wait, deadline));
    if (wait.timeout) wait.timeout = std::max(0.0, ToSeconds(deadline - Clock::now()));
  }
}

}  // namespace forebay
