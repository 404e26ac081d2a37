#include "cli/stop_signals.h"

#include <csignal>

namespace forebay::cli {
namespace {

sigset_t StopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  // A signal that is blocked arrives even if it is ignored, as this one is under nohup.
  struct sigaction hangup = {};
  if (sigaction(SIGHUP, nullptr, &hangup) == 0 && hangup.sa_handler != SIG_IGN) {
    sigaddset(&signals, SIGHUP);
  }
  return signals;
}

}  // namespace

void BlockStopSignals() {
  const sigset_t signals = StopSignals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  // A log reader that goes away must not take the process with it.
  std::signal(SIGPIPE, SIG_IGN);
}

void AwaitStopSignal() {
  const sigset_t signals = StopSignals();
  int signal = 0;
  sigwait(&signals, &signal);
}

StopWatcher::StopWatcher(std::function<void()> on_stop)
    : thread_([this, on_stop = std::move(on_stop)] {
        AwaitStopSignal();
        if (!cancelled_) on_stop();
      }) {}

StopWatcher::~StopWatcher() {
  cancelled_ = true;
  pthread_kill(thread_.native_handle(), SIGINT);
  thread_.join();
}

}  // namespace forebay::cli
