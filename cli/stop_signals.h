#pragma once

#include <atomic>
#include <functional>
#include <thread>

namespace forebay::cli {

// Holds SIGINT, SIGTERM and SIGHUP back for the two ways of hearing them below. Call it before any
// thread starts, since threads inherit it. SIGUSR1 and SIGUSR2, with which schedulers warn every
// process of a job, are ignored.
void BlockStopSignals();
// The same for a daemon, which must not end unsaved on any signal but a fault's or SIGKILL.
// SIGQUIT, SIGXCPU and SIGPWR stop it too, and the rest are ignored.
void BlockDaemonSignals();

void AwaitStopSignal();

// Calls `on_stop`, on a thread of its own, at the first of them.
class StopWatcher {
 public:
  explicit StopWatcher(std::function<void()> on_stop);
  ~StopWatcher();

 private:
  std::atomic<bool> cancelled_ = false;
  std::thread thread_;
};

}  // namespace forebay::cli
